#!/bin/bash
# A health check across nodes. It runs an all-reduce with a partner, and never beside a user's job.
# One failure may be the partner's fault, so this node fails only with two partners.

# Any program that exits with an error if the sum is wrong or too slow, such as nccl-tests' all_reduce_perf.
# One that hangs has failed too. With this limit, the check needs a `timeout` of 3m.
program=(timeout --kill-after=5 60 /usr/local/bin/all-reduce)
node=$(hostname) failed_with=()

# Other nodes' checks are short, so only users' jobs make a node busy.
jobs=$(squeue --noheader --all --states=running --format='%P %N' | grep -v '^muster-health ' | cut -d' ' -f2 | paste -sd,)
busy=$(scontrol show hostnames "${jobs:-none}")
! grep -qxF "$node" <<<"$busy" || exit 0
open=$(sinfo --noheader --partition=muster-health --Node --format='%N %t' | sed -En 's/ (idle|mix|alloc|comp|plnd)-?$//p')

for partner in $(grep -vxF -e "$node" -e "$busy" <<<"$open" | shuf -n 2); do
    said=$(srun --partition=muster-health --nodelist="$node,$partner" --nodes=2 --exclusive --immediate=20 --time=2 \
        --mpi=pmi2 --kill-on-bad-exit --chdir=/ "${program[@]}" 2>&1) && exit 0
    # A job that never ran says nothing about either node.
    [[ $said == *"Exited with exit code"* ]] || exit 0
    failed_with+=("$partner")
done
((${#failed_with[@]} == 2)) || exit 0
echo "an all-reduce fails with ${failed_with[*]}"
exit 1
