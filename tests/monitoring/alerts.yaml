# For `promtool test rules`. Each alert has a series that must fire it, and one that must not.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'muster_clusters{instance="a"}', values: '1x800 stale'}
      - {series: 'muster_config_stale{instance="a"}', values: '1x800'}
      - {series: 'muster_config_stale{instance="b"}', values: '0x800'}
      - {series: 'muster_cluster_health{instance="a",project="p",cluster="down",state="unavailable"}', values: '1x800'}
      - {series: 'muster_cluster_health{instance="b",project="p",cluster="down",state="unavailable"}', values: '1x800'}
      - {series: 'muster_cluster_health{project="p",cluster="blip",state="unavailable"}', values: '0x8 1 1 0x790'}
      - {series: 'muster_cluster_health{project="p",cluster="ill",state="degraded"}', values: '1x800'}
      - {series: 'muster_cluster_health{project="p",cluster="fine",state="degraded"}', values: '0x800'}
      - {series: 'muster_cluster_health{project="p",cluster="lost",state="unknown"}', values: '1x800'}
      - {series: 'muster_cluster_health{project="p",cluster="fine",state="unknown"}', values: '0x800'}
      - {series: 'muster_cluster_drift{project="p",cluster="edited"}', values: '2x800'}
      - {series: 'muster_cluster_drift{project="p",cluster="fine"}', values: '0x800'}
      - {series: 'muster_cluster_pending_jobs{project="p",cluster="stuck",reason="PartitionDown"}', values: '3x800'}
      - {series: 'muster_cluster_nodes{project="p",cluster="stuck",state="idle"}', values: '1x800'}
      - {series: 'muster_cluster_pending_jobs{project="p",cluster="fine",reason="Dependency"}', values: '3x800'}
      - {series: 'muster_cluster_nodes{project="p",cluster="fine",state="idle"}', values: '1x800'}
      - {series: 'muster_operation_seconds_count{verb="update",outcome="failed"}', values: '0x5 1x795'}
      - {series: 'muster_operation_seconds_count{verb="create",outcome="succeeded"}', values: '0+1x800'}
      - {series: 'muster_project_held{project="full",resource="gpus"}', values: '9x800'}
      - {series: 'muster_project_quota{project="full",resource="gpus"}', values: '10x800'}
      - {series: 'muster_project_held{project="p",resource="gpus"}', values: '8x800'}
      - {series: 'muster_project_quota{project="p",resource="gpus"}', values: '10x800'}
      - {series: 'muster_project_gpus{project="full",kind="held"}', values: '9x800'}
      - {series: 'muster_project_gpus{project="full",kind="used"}', values: '0x800'}
      - {series: 'muster_project_gpus{project="p",kind="held"}', values: '8x800'}
      - {series: 'muster_project_gpus{project="p",kind="used"}', values: '0x400 1 0x400'}
      - {series: 'muster_webhook_failing_seconds{webhook="dead"}', values: '0+60x800'}
      - {series: 'muster_webhook_failing_seconds{webhook="live"}', values: '0x800'}
    promql_expr_test:
      - expr: sum by (alertname, cluster, verb) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="MusterClusterUnavailable",cluster="down"}', value: 1}
          - {labels: '{alertname="MusterClusterDrifted",cluster="edited"}', value: 1}
          - {labels: '{alertname="MusterOperationFailed",verb="update"}', value: 1}
      - expr: sum by (alertname, project, cluster, webhook) (ALERTS{alertstate="firing"})
        eval_time: 13h
        exp_samples:
          - {labels: '{alertname="MusterClusterUnavailable",project="p",cluster="down"}', value: 1}
          - {labels: '{alertname="MusterClusterDegraded",project="p",cluster="ill"}', value: 1}
          - {labels: '{alertname="MusterClusterNotObserved",project="p",cluster="lost"}', value: 1}
          - {labels: '{alertname="MusterClusterDrifted",project="p",cluster="edited"}', value: 1}
          - {labels: '{alertname="MusterJobsWaitBesideIdleNodes",project="p",cluster="stuck"}', value: 1}
          - {labels: '{alertname="MusterQuotaNearlyUsed",project="full"}', value: 1}
          - {labels: '{alertname="MusterGpusHeldAndIdle",project="full"}', value: 1}
          - {labels: '{alertname="MusterWebhookFailing",webhook="dead"}', value: 1}
          - {labels: '{alertname="MusterConfigStale"}', value: 1}
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14h
        exp_samples:
          - {labels: '{alertname="MusterDown"}', value: 1}
