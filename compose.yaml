# The bot, PostgreSQL, Valkey and two workers. Put STEERBOT_TOKEN and POSTGRES_PASSWORD (letters and
# digits) in .env, with any other settings. Then run this, and wait for the owner's link:
#   docker compose up -d && docker compose logs --follow bot
x-folders: &folders # in place of any that .env names on the host
  STEERBOT_DATA_DIR: /data
  HF_HOME: /data/models

services:
  bot:
    build: .
    restart: unless-stopped
    depends_on:
      database:
        condition: service_healthy
      broker:
        condition: service_started
    env_file: .env
    environment:
      <<: *folders
      STEERBOT_TOKEN: ${STEERBOT_TOKEN:?get one from @BotFather}
      STEERBOT_DATABASE_URL: postgresql://steerbot:${POSTGRES_PASSWORD:?choose one}@database/steerbot
      STEERBOT_QUEUE_URL: redis://broker
    networks: [storage, queue]
    volumes: [bot:/data]

  worker:
    build: .
    command: worker
    restart: unless-stopped
    depends_on: [broker]
    deploy:
      replicas: 2
      resources:
        limits:
          cpus: "2"
    env_file: .env
    environment:
      <<: *folders
      # A worker gets none of the bot's secrets.
      POSTGRES_PASSWORD: ""
      STEERBOT_DATABASE_URL: ""
      STEERBOT_PROXY: ""
      STEERBOT_TOKEN: ""
      STEERBOT_WEBHOOK_SECRET: ""
      STEERBOT_QUEUE_URL: redis://broker
      # Each worker would otherwise choose as if it had the machine's memory to itself.
      STEERBOT_MODEL: ${STEERBOT_MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct}
    networks: [queue]
    volumes: [models:/data]

  broker:
    image: valkey/valkey:8
    command: [valkey-server, --save, ""] # the database is the truth, so it may restart empty
    restart: unless-stopped
    networks: [queue]

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: steerbot
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, steerbot]
      interval: 5s
    networks: [storage]
    volumes: [database:/var/lib/postgresql/data]

networks:
  storage:
  queue:

volumes:
  bot:
  models:
  database:
