# shellcheck shell=bash disable=SC2154
# Reads while operations run, and pages of long lists.

install_packages sqlite3
parent=projects/default/locations/local
timed set-up "$muster" up c --nodes 4
operation=$("$muster" operation list -o json | grep -om 1 'projects/[^"]*/operations/[^"]*')
(
    until [[ -e $work/stop ]]; do
        "$muster" up churn --nodes 4 && "$muster" cluster delete churn --yes || exit
    done
) &>/dev/null &
churning=$!
read -r health of_cluster of_operation < <("$driver" rates "$MUSTER_DATA_DIR" "$parent/clusters/c" "$operation")
touch "$work/stop"
wait "$churning"
row "GetCluster while operations run; the health check" /s "$of_cluster" "$health" "at least 0.5"
row "GetOperation while operations run; the health check" /s "$of_operation" "$health" "at least 0.5"

# The rest are copies of one cluster's record and one operation's, with no nodes.
sql() { sqlite3 -cmd '.timeout 10000' "$MUSTER_DATA_DIR/muster.db" "$1"; }
fill_to() {
    sql "create temp table c as select clusters.* from clusters, generate_series(1, $1 - (select count(*) from clusters)) where name = '$parent/clusters/c';
        update c set uid = 'copy-$1-' || rowid, name = name || '-copy-$1-' || rowid, kept = 0, create_time = create_time + rowid;
        insert into clusters select * from c;
        create temp table o as select operations.* from operations, generate_series(1, $1 - (select count(*) from operations)) where name = '$operation';
        update o set name = name || '-copy-$1-' || rowid, create_time = create_time + rowid;
        insert into operations select * from o"
}
fill_to 1000
read -r few_clusters few_operations < <("$driver" pages "$MUSTER_DATA_DIR" "$parent")
fill_to 10000
read -r many_clusters many_operations < <("$driver" pages "$MUSTER_DATA_DIR" "$parent")
sql "delete from clusters where uid like 'copy-%'"
row "A page of ListClusters with 10,000 stored; with 1,000" ms "$many_clusters" "$few_clusters" "at most 1.5"
row "A page of ListOperations with 10,000 stored; with 1,000" ms "$many_operations" "$few_operations" "at most 1.5"
