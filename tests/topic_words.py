"""Words that show a topic. A bag is content with related words, so its own may be few."""

from engine.api.topics import builtin_bags

_RELATED = {
    "cooking": "eat ate eating food meal meals pizza chicken rice cake lunch breakfast dinner "
    "cooked restaurant",
    "military": "soldiers forces fighting attack killed weapons officers",
}


def count_on_topic(words, topic):
    wanted = {*builtin_bags()[topic], *_RELATED[topic].split()}
    return sum(word in wanted for word in words)
