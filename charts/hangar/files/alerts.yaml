# A Prometheus rule file. docs/operations.md has a runbook for each alert.
# The chart leaves out the rule whose `role` is turned off; without the chart, delete that rule.
groups:
  - name: hangar
    rules:
      - alert: HangarNotReconciling
        expr: absent(hangar_objects{controller="hostedcluster",kind="HostedCluster"})
        for: 10m
        labels: { severity: critical, role: hostedcluster-controller }
        annotations:
          summary: "No controller reconciles {{ $labels.kind }}s"
      - alert: HangarNotReconciling
        expr: absent(hangar_objects{controller="nodepool",kind="NodePool"})
        for: 10m
        labels: { severity: critical, role: nodepool-controller }
        annotations:
          summary: "No controller reconciles {{ $labels.kind }}s"
      - alert: HangarRoleDown
        expr: absent(hangar_role_active{role="router"})
        for: 10m
        labels: { severity: critical, role: router }
        annotations:
          summary: "Hangar's {{ $labels.role }} is not running"
      - alert: HangarRoleDown
        expr: absent(hangar_role_active{role="admission"})
        for: 10m
        labels: { severity: warning, role: admission }
        annotations:
          summary: "Hangar's {{ $labels.role }} is not running"
      - alert: HangarRoleDown
        expr: absent(hangar_role_active{role="baremetal-operator"})
        for: 10m
        labels: { severity: warning, role: baremetal-operator }
        annotations:
          summary: "Hangar's {{ $labels.role }} is not running"
      - alert: HangarRoleDown
        expr: max by (role) (hangar_role_wanted{role="host-controller"}) == 1 unless on (role) hangar_role_active
        for: 10m
        labels: { severity: critical, role: host-controller }
        annotations:
          summary: "Hangar's {{ $labels.role }} is not running"
      - alert: HangarClusterUnavailable
        expr: hangar_cluster_available == 0 unless hangar_cluster_hibernating == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.hosted_cluster }} is not available"
      - alert: HangarClusterDegraded
        expr: hangar_cluster_degraded == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.hosted_cluster }} needs a person"
      - alert: HangarEtcdNoQuorum
        expr: hangar_etcd_available == 0 unless hangar_cluster_hibernating == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The etcd of {{ $labels.hosted_cluster }} has no quorum"
      - alert: HangarEtcdMemberDown
        expr: hangar_etcd_unwell_members > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The etcd of {{ $labels.hosted_cluster }} cannot lose another member"
      - alert: HangarEtcdFilling
        expr: hangar_etcd_size_bytes / hangar_etcd_quota_bytes >= 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The etcd of {{ $labels.hosted_cluster }} is at {{ $value | humanizePercentage }} of its quota"
      - alert: HangarCertificateExpiring
        # Halfway from when it should have been renewed to its end, whatever its lifetime.
        expr: hangar_cluster_certificate_expiry_timestamp_seconds - time() < time() - hangar_cluster_certificate_renewal_timestamp_seconds
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A certificate of {{ $labels.hosted_cluster }} expires in {{ $value | humanizeDuration }}"
      - alert: HangarAuthorityExpiring
        expr: hangar_cluster_authority_expiry_timestamp_seconds - time() < 365 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "A CA of {{ $labels.hosted_cluster }} expires in {{ $value | humanizeDuration }}"
      - alert: HangarBackupOverdue
        expr: time() > hangar_backup_schedule_overdue_timestamp_seconds
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "The schedule {{ $labels.backup_schedule }} has completed no backup for two periods"
      - alert: HangarBackupScheduleNotReady
        expr: hangar_backup_schedule_ready == 0 unless hangar_backup_schedule_stopped == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The schedule {{ $labels.backup_schedule }} is invalid, or its backups fail"
