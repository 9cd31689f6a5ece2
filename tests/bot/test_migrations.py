import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from bot.core.settings import Settings
from bot.storage.database import alembic_config, connect, open_database
from bot.storage.tables import Base
from engine.api.errors import InputError


async def test_every_migration_runs_up_and_down_and_ends_at_the_tables(database_url):
    def walk(connection):
        config = alembic_config(connection)
        for script in reversed(list(ScriptDirectory.from_config(config).walk_revisions())):
            command.upgrade(config, script.revision)
            command.downgrade(config, "-1")
            command.upgrade(config, script.revision)
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        command.downgrade(config, "base")
        assert inspect(connection).get_table_names() == ["alembic_version"]

    engine = connect(Settings(database_url=database_url).database)
    async with engine.begin() as connection:
        await connection.run_sync(walk)
    await engine.dispose()


async def test_a_database_from_the_future_is_left_alone(tmp_path):
    url = Settings(data_dir=tmp_path).database
    async with open_database(url) as database, database.begin() as session:
        await session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer steerbot"):
        async with open_database(url):
            pass
