#!/bin/sh
# Has Slurm's own parser read $SLURM_CONF, which needs no daemon. The parser loads no plugin,
# so each one that the file names is then looked for where Slurm keeps them, beside its library.
scontrol show hostnames n >/dev/null || exit
folder=$(ldd "$(command -v scontrol)" 2>/dev/null | sed -n 's|.* => \(.*\)/libslurmfull.*|\1|p')
if [ -z "$folder" ] || grep -qi '^PluginDir=' "$SLURM_CONF"; then exit 0; fi

set -f
grep -iE '^[a-z]*(Type|Plugin)s?=' "$SLURM_CONF" | tr ',"' '  ' | while IFS='=' read -r key plugins; do
    for plugin in $plugins; do
        case $plugin in
        */none | */default) ;;
        */*) [ -e "$folder/${plugin%%/*}_${plugin#*/}.so" ] || echo "error: $key: Slurm has no plugin $plugin" >&2 ;;
        esac
    done
done
