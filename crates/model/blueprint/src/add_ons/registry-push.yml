version: 0.1
storage:
  filesystem:
    rootdirectory: /var/lib/registry
  delete:
    enabled: true
auth:
  htpasswd:
    realm: hangar-registry
    path: /etc/login/htpasswd
http:
  addr: :5001
  # Clients know it by several names.
  relativeurls: true
log:
  accesslog:
    disabled: true
