global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files: [rules.yaml]

scrape_configs:
  - job_name: stepcredit
    authorization: {credentials_file: /run/secrets/token}
    static_configs:
      - targets: ["api:8000", "scheduler:8000"]
