#!/bin/sh
# The size of the connection tracking table is a setting of the host, which the lab leaves alone.
exec /usr/local/libexec/kube-proxy "$@" --conntrack-max-per-core=0 --oom-score-adj=0
