set -eu
account=/var/run/secrets/kubernetes.io/serviceaccount
server=server.$(cat $account/namespace).svc.cluster.local

# On a new cluster, DNS and the Service's rules may still be on their way.
retry() {
    target=$1
    shift
    deadline=$(($(date +%s) + 90))
    until "$@" 2>/tmp/complaint; do
        if [ "$(date +%s)" -ge "$deadline" ]; then
            echo "gave up on $target"
            cat /tmp/complaint
            return 1
        fi
        sleep 0.2
    done
}

# The page takes many full-sized packets, which a wrong MTU would drop.
retry "$server" timeout 3 wget -q -O /tmp/page "http://$server/"
echo "a pod on $NODE reached $server: $(grep answered /tmp/page)"

retry kubernetes.default \
    kubectl get --raw /version --request-timeout 3s --server https://kubernetes.default \
    --certificate-authority $account/ca.crt --token "$(cat $account/token)" >/tmp/version
echo "and the API at https://kubernetes.default: $(grep -o 'v1\.[0-9.]*' /tmp/version)"
