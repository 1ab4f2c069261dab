# A Grafana dashboard. The chart turns it into JSON.
uid: hangar
title: Hangar
schemaVersion: 39
time: { from: now-6h, to: now }
templating:
  list:
    - { name: source, label: Data source, type: datasource, query: prometheus }
panels:
  - title: Clusters
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 0, "y": 0, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: short } }
    targets:
      - refId: A
        expr: sum(hangar_cluster_available)
        legendFormat: "available"
      - refId: B
        expr: sum(hangar_cluster_degraded)
        legendFormat: "degraded"
      - refId: C
        expr: sum(hangar_cluster_hibernating)
        legendFormat: "hibernating"
  - title: Objects
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 12, "y": 0, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: short } }
    targets:
      - refId: A
        expr: max by (kind) (hangar_objects)
        legendFormat: "{{kind}}"
  - title: Fullest etcds
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 0, "y": 8, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: percentunit } }
    targets:
      - refId: A
        expr: topk(10, hangar_etcd_size_bytes / hangar_etcd_quota_bytes)
        legendFormat: "{{hosted_cluster}}"
  - title: etcd members that do not vote
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 12, "y": 8, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: short } }
    targets:
      - refId: A
        expr: hangar_etcd_unwell_members > 0
        legendFormat: "{{hosted_cluster}}"
  - title: Certificates nearest expiry
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 0, "y": 16, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: s } }
    targets:
      - refId: A
        expr: bottomk(10, hangar_cluster_certificate_expiry_timestamp_seconds - time())
        legendFormat: "{{hosted_cluster}}"
  - title: Reconciles
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 12, "y": 16, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: ops } }
    targets:
      - refId: A
        expr: sum by (controller, result) (rate(hangar_reconciles_total[5m]))
        legendFormat: "{{controller}} {{result}}"
  - title: Reconcile time, 99th percentile
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 0, "y": 24, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: s } }
    targets:
      - refId: A
        expr: histogram_quantile(0.99, sum by (controller, le) (rate(hangar_reconcile_duration_seconds_bucket[5m])))
        legendFormat: "{{controller}}"
  - title: Active processes
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 12, "y": 24, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: short } }
    targets:
      - refId: A
        expr: sum by (role) (hangar_role_active)
        legendFormat: "{{role}}"
  - title: Age of the last backup, oldest first
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 0, "y": 32, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: s } }
    targets:
      - refId: A
        expr: topk(10, time() - hangar_backup_schedule_last_success_timestamp_seconds)
        legendFormat: "{{backup_schedule}}"
  - title: Backup schedules that are not Ready
    type: timeseries
    datasource: { type: prometheus, uid: $source }
    gridPos: { x: 12, "y": 32, w: 12, h: 8 }
    fieldConfig: { defaults: { unit: short } }
    targets:
      - refId: A
        expr: 1 - hangar_backup_schedule_ready > 0 unless hangar_backup_schedule_stopped == 1
        legendFormat: "{{backup_schedule}}"
