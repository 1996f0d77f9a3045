# docker compose -f deploy/compose.yaml up --build, then open http://127.0.0.1:3000
name: afstream

x-afstream: &afstream
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    AFSTREAM_BOOTSTRAP: kafka:19092
    AFSTREAM_APP: demo
  depends_on:
    kafka:
      condition: service_healthy

# The producer reuses its ids on each run, so stop the stack with `down`, which deletes the topics.
services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: SERVICES://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      start_period: 60s

  worker:
    <<: *afstream
    command: [run]
    restart: on-failure
    stop_grace_period: 30s
    deploy:
      replicas: 2

  producer:
    <<: *afstream
    command:
      - produce
      - gaussian
      - --drift=both
      - --jump-every=10000
      - --keys=20
      - --delay=100
      - --rate=1000
      - --events=86400000
      - --interval=1ms

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/afstream.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/afstream.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/afstream.json:ro
