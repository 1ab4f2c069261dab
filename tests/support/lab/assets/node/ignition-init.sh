#!/bin/sh
# Stands in for the initramfs of Flatcar or CoreOS: /usr is read-only, and Ignition runs once,
# before systemd. As there, a config that Ignition refuses stops the boot.
set -eu

mount --bind /usr /usr
mount -o remount,bind,ro /usr

export IGNITION_CONFIG_FILE=/var/lib/ignition/config.ign
if [ -e "$IGNITION_CONFIG_FILE" ]; then
    id core >/dev/null 2>&1 || useradd --create-home core
    for stage in fetch files; do
        ignition -platform file -root / -stage "$stage" -log-to-stdout
    done
    systemctl --root=/ preset-all --preset-mode=enable-only
    rm "$IGNITION_CONFIG_FILE"
fi

exec /lib/systemd/systemd
