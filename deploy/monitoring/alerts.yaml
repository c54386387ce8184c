# Alert rules for Prometheus. Every replica serves the same series, so each rule merges them.
groups:
  - name: muster
    rules:
      - alert: MusterDown
        expr: absent(muster_clusters)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Muster server answers. Clusters run on, and nothing heals or scales them.
      - alert: MusterClusterUnavailable
        expr: max by (project, cluster) (muster_cluster_health{state="unavailable"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.project }}/{{ $labels.cluster }} can run no job. `muster cluster health` says why."
      - alert: MusterClusterDegraded
        expr: max by (project, cluster) (muster_cluster_health{state="degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.project }}/{{ $labels.cluster }} cannot run some jobs. `muster cluster health` says why."
      - alert: MusterClusterNotObserved
        expr: min by (project, cluster) (muster_cluster_health{state="unknown"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The health of {{ $labels.project }}/{{ $labels.cluster }} is not known."
      - alert: MusterClusterDrifted
        expr: max by (project, cluster) (muster_cluster_drift) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.project }}/{{ $labels.cluster }} was changed without Muster. `muster cluster plan` shows how."
      - alert: MusterJobsWaitBesideIdleNodes
        expr: |
          max by (project, cluster) (muster_cluster_pending_jobs{reason=~"BadConstraints|PartitionConfig|PartitionDown|PartitionNodeLimit|PartitionTimeLimit|ReqNodeNotAvail"}) > 0
          and max by (project, cluster) (muster_cluster_nodes{state="idle"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Jobs in {{ $labels.project }}/{{ $labels.cluster }} wait for something that its idle nodes cannot give."
      - alert: MusterOperationFailed
        expr: sum by (verb) (increase(muster_operation_seconds_count{outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A cluster's {{ $labels.verb }} has failed. `muster operation list` shows it."
      - alert: MusterQuotaNearlyUsed
        expr: |
          max by (project, resource) (muster_project_held)
          / (max by (project, resource) (muster_project_quota) > 0) >= 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Project {{ $labels.project }} holds 90% or more of its quota of {{ $labels.resource }}."
      - alert: MusterGpusHeldAndIdle
        expr: |
          max by (project) (muster_project_gpus{kind="held"}) > 0
          and max by (project) (muster_project_gpus{kind="used"}) == 0
        for: 12h
        labels: {severity: info}
        annotations:
          summary: "Project {{ $labels.project }} holds GPUs on which no job has run for 12 hours."
      - alert: MusterWebhookFailing
        expr: max by (webhook) (muster_webhook_failing_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.webhook }} has taken no event for ten minutes."
      - alert: MusterConfigStale
        expr: muster_config_stale == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.instance }} cannot take the reloaded configuration. Its log says why."
