# shellcheck shell=bash disable=SC2154
# Creating and deleting one cluster, in turns with the floor.

timed warm-up "$muster" up warm-up --nodes 1
timed warm-up "$muster" cluster delete warm-up --yes
targets=([4]=2 [32]=1.5)
for nodes in ${NODES:-4 32 128 512}; do
    for ((run = 0; run < (nodes > 128 ? 1 : nodes > 32 ? 3 : runs); run++)); do
        bash benches/floor.sh "$nodes" | sed 's/.*first_job_s=\([0-9.]*\).*/\1/' >>"$work/floor-$nodes"
        timed "create-$nodes" "$muster" up c --nodes "$nodes"
        timed "delete-$nodes" "$muster" cluster delete c --yes
    done
    row "Create $nodes nodes; the floor to first job" s "$(median "create-$nodes")" "$(median "floor-$nodes")" "at most ${targets[$nodes]:-1.25}"
    row "Delete $nodes nodes; their create" s "$(median "delete-$nodes")" "$(median "create-$nodes")" "at most 0.5"
done

for ((run = 0; run < runs; run++)); do
    timed set-up "$muster" up big --nodes 32
    "$muster" cluster get big | sed -E 's/(staticNodeCount: .?)32/\133/' >"$work/bigger.yaml"
    timed add "$muster" cluster update big -f "$work/bigger.yaml"
    [[ $("$muster" exec big -- sinfo -ho %D </dev/null) == 33 ]]
    timed set-up "$muster" cluster delete big --yes
    timed small "$muster" up small --nodes 4
    timed set-up "$muster" cluster delete small --yes
done
row "Add a node to 32; create 4" s "$(median add)" "$(median small)" ""

install_packages mariadb-server-core slurmdbd
for ((run = 0; run < runs; run++)); do
    timed accounted "$muster" up accounted --nodes 4 --accounting
    timed set-up "$muster" cluster delete accounted --yes
    timed plain "$muster" up plain --nodes 4
    timed set-up "$muster" cluster delete plain --yes
done
row "Create 4 nodes with accounting; without" s "$(median accounted)" "$(median plain)" "at most 3"
