#!/bin/sh
# Runs the program of this script's name from the packages around it, with their own libraries.
root=${0%/*}/.. name=${0##*/} libraries=lib/x86_64-linux-gnu
export GCONV_PATH="$root/usr/$libraries/gconv" QEMU_MODULE_DIR="$root/usr/$libraries/qemu"
# kmod's commands are links that lead out of the packages.
case $name in depmod | modprobe) file=kmod ;; *) file=$name ;; esac
for directory in usr/bin usr/sbin bin sbin; do
    [ -e "$root/$directory/$file" ] && break
done
exec "$root/$libraries/ld-linux-x86-64.so.2" --argv0 "$name" \
    --library-path "$root/$libraries:$root/usr/$libraries" "$root/$directory/$file" "$@"
