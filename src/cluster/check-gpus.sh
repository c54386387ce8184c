#!/bin/sh
# Fails if a GPU is missing, has had an uncorrectable memory error, or has had a hardware Xid since
# this node first ran the check. A line that names a GPU's device file has only that GPU fenced.
command -v nvidia-smi >/dev/null || exit 0

# Takes a bus address in any of the driver's spellings.
name_of() {
    address=$(echo "$1" | tr A-F a-f | grep -o '[0-9a-f]\{4\}:[0-9a-f]\{2\}:[0-9a-f]\{2\}' | tail -n 1)
    minor=$(sed -n 's/^Device Minor:[^0-9]*//p' "/proc/driver/nvidia/gpus/$address.0/information" 2>/dev/null)
    echo "${minor:+nvidia$minor at }$1"
}

# These mean broken hardware or firmware. Others, such as 13, 31, 43 and 94, come from a job's own program.
xids() {
    dmesg 2>/dev/null | grep -E 'NVRM: Xid \(PCI:[^)]*\): (48|62|64|74|79|95|119|120|140),'
}

listed=$(nvidia-smi -L 2>&1)
gpus=$(nvidia-smi --query-gpu=pci.bus_id,ecc.errors.uncorrected.volatile.total --format=csv,noheader |
    grep -E '^[0-9A-Fa-f]+:[0-9A-Fa-f]+:[0-9A-Fa-f.]+,')
earlier=/run/muster-earlier-xids
[ -e $earlier ] || xids >$earlier

problems=$(
    echo "$gpus" | while IFS=', ' read -r address errors; do
        case $errors in [1-9]*) echo "$(name_of "$address") has had $errors uncorrectable memory errors" ;; esac
    done
    # The kernel's log also has the faults of other nodes' GPUs.
    xids | grep -vxFf $earlier | while read -r line; do
        name=$(name_of "$(echo "$line" | sed 's/.*(PCI:\([^)]*\)).*/\1/')")
        [ ! -e "/dev/${name%% *}" ] || echo "$name: Xid ${line#*): }"
    done
    count=$(echo "$listed" | grep -c ^GPU)
    if [ "$count" -lt "$MUSTER_GPUS" ]; then
        echo "$listed" | sed -n 's/^Unable to determine the device handle for [GgPpUu]*[0-9]*:\{0,1\} \(.*\)/\1/p' |
            while read -r address why; do echo "$(name_of "${address%:}") does not answer: $why"; done
        echo "$listed" | grep -v '^ *\(GPU\|MIG\|Unable to determine\)'
        echo "nvidia-smi finds $count of $MUSTER_GPUS GPUs"
    fi
)
echo "$problems"
[ -z "$problems" ]
