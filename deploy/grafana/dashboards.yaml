apiVersion: 1
providers:
  - {name: stepcredit, type: file, options: {path: /etc/dashboards}}
