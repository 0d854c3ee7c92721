# Give each cluster a job of its own, whose name starts with "shardwire".
scrape_configs:
  - job_name: shardwire
    scrape_interval: 15s
    authorization: # Prefer the read-only token. With a certificate, add `scheme: https`.
      credentials_file: token
    static_configs:
      - targets: ["shardwire-scheduler:9400"]
rule_files: [alerts.yaml]
