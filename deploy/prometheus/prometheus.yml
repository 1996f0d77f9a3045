global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

# The rules and the dashboard expect one job per app, with a name that starts with "afstream".
scrape_configs:
  - job_name: afstream
    # Compose resolves a service's name to all its replicas.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 5s
