# Scrapes a node whose `http` is 127.0.0.1:7402. Run: prometheus --config.file=prometheus.yml
rule_files: [alerts.yml]
scrape_configs:
  - job_name: postroad
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:7402"]
    # With users and TLS. The user needs only `allow: [{read: metrics}]`.
    # scheme: https
    # tls_config: {ca_file: ca.crt}
    # basic_auth: {username: monitor, password_file: monitor.password}
