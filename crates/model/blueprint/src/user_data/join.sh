#!/bin/sh
# Prepares this machine for its kubelet. It runs on every boot, before the kubelet starts.
set -eu
. /etc/kubernetes/hangar/node.env
run=/run/hangar
mkdir -p "$run"

# Some images ship hostname(1) and some only hostnamectl(1).
hostname "$NODE_NAME" 2>/dev/null || hostnamectl set-hostname "$NODE_NAME" || true

# These may be built into the kernel, or belong to a host that we cannot change.
modprobe -a overlay br_netfilter 2>/dev/null || true
swapoff -a 2>/dev/null || true
echo 1 >/proc/sys/net/ipv4/ip_forward
if [ "$FORWARD_IPV6" = true ]; then
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
fi
for filter in /proc/sys/net/bridge/bridge-nf-call-iptables /proc/sys/net/bridge/bridge-nf-call-ip6tables; do
    if [ -w "$filter" ]; then echo 1 >"$filter"; fi
done

# The site's DNS comes first for the API's name, since only that can follow an address that moves.
if grep -qs ' # hangar$' /etc/hosts; then
    # In place, since the node agent may have the file mounted.
    others=$(sed '/ # hangar$/d' /etc/hosts)
    printf '%s\n' "$others" >/etc/hosts
fi
if [ -n "$API_HOST" ] && ! timeout 5 getent hosts "${API_HOST#* }" >/dev/null; then
    echo "$API_HOST # hangar" >>/etc/hosts
fi
# A hosts file has no wildcards. systemd-resolved sends a domain to the servers of a link, which
# needs an address: this one is set aside for hosts that have none to show (RFC 7600).
ip link delete hangar-dns 2>/dev/null || true
if [ -n "$APPS_DOMAIN" ] && systemctl is-active --quiet systemd-resolved; then
    ip link add hangar-dns up type bridge && ip address add 192.0.0.8/32 dev hangar-dns &&
        resolvectl domain hangar-dns "~$APPS_DOMAIN" && resolvectl dns hangar-dns "$CLUSTER_DNS" ||
        echo "this machine will ask the site's DNS for names in $APPS_DOMAIN" >&2
fi

if command -v containerd >/dev/null && ! systemctl is-active --quiet crio; then
    runtime=containerd
    socket=/run/containerd/containerd.sock
else
    runtime=crio
    socket=/var/run/crio/crio.sock
fi

# These read their settings only when they start: at first boot before the files were there, or
# before an upgrade in place changed them.
if [ -e "$run/reconfigure" ] || { [ "$RESTART_RUNTIME" = true ] && [ ! -e /etc/kubernetes/hangar/runtime-configured ]; }; then
    for anchors in /usr/local/share/ca-certificates /etc/pki/ca-trust/source/anchors /etc/ssl/certs; do
        case "$anchors" in /etc/ssl/certs) anchor=$anchors/hangar.pem ;; *) anchor=$anchors/hangar.crt ;; esac
        if [ -e /etc/kubernetes/hangar/trust.crt ] && [ -w "$anchors" ]; then
            cp /etc/kubernetes/hangar/trust.crt "$anchor"
        elif [ -e "$anchor" ]; then
            rm "$anchor"
        else
            continue
        fi
        update-ca-certificates --fresh 2>/dev/null || update-ca-trust
        break
    done
    systemctl try-restart --no-block systemd-modules-load systemd-sysctl systemd-timesyncd 2>/dev/null || true
    systemctl restart "$runtime"
    touch /etc/kubernetes/hangar/runtime-configured
    rm -f "$run/reconfigure"
fi
# Where chrony keeps the time. No directory for its sources is the same on every system.
for source in $NTP_SOURCES; do
    chronyc add server "$source" iburst >/dev/null 2>&1 || true
done
systemctl start "$runtime"

# The kubelet and the runtime must use the same cgroup driver.
driver=systemd
if [ "$runtime" = containerd ]; then
    # Flatcar keeps its configuration elsewhere, and tells containerd through the unit.
    config=$(systemctl show containerd --property=Environment | sed -n 's/.*CONTAINERD_CONFIG=\([^ ]*\).*/\1/p')
    containerd --config "${config:-/etc/containerd/config.toml}" config dump 2>/dev/null |
        grep -q 'SystemdCgroup = true' || driver=cgroupfs
elif crio config 2>/dev/null | grep -q '^cgroup_manager = "cgroupfs"'; then
    driver=cgroupfs
fi

# A resolver on loopback is out of a pod's reach, and would make CoreDNS forward to itself.
resolver=/etc/resolv.conf
if grep -q '^nameserver 127\.0\.0\.53' "$resolver" && [ -e /run/systemd/resolve/resolv.conf ]; then
    resolver=/run/systemd/resolve/resolv.conf
fi

# /opt is writable even where /usr is not.
installed=/opt/hangar/bin/kubelet
kubelet=
for candidate in "$installed" /usr/bin/kubelet /usr/local/bin/kubelet /opt/bin/kubelet; do
    case "$("$candidate" --version 2>/dev/null || true)" in
    "Kubernetes v$KUBELET_MINOR."*)
        kubelet=$candidate
        break
        ;;
    esac
done
if [ -z "$kubelet" ]; then
    if [ -z "$KUBELET_URL" ]; then
        echo "the image has no kubelet $KUBELET_MINOR: add a download to the Release's spec.kubelet" >&2
        exit 1
    fi
    mkdir -p "${installed%/*}"
    curl --fail --silent --show-error --location --connect-timeout 20 --max-time 900 \
        --output "$installed.part" --url "$KUBELET_URL"
    echo "$KUBELET_SHA256  $installed.part" | sha256sum --check --quiet
    chmod 755 "$installed.part"
    mv "$installed.part" "$installed"
    kubelet=$installed
fi

sed -e "s|@CGROUP_DRIVER@|$driver|" -e "s|@RUNTIME@|unix://$socket|" -e "s|@RESOLVER@|$resolver|" \
    /etc/kubernetes/hangar/kubelet.json >"$run/kubelet.json"
echo "KUBELET=$kubelet" >"$run/kubelet.env"
