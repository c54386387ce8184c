#!/bin/sh
# Has slurmrestd answer the HTTP request on standard input, and end. Usage: OPTION...
# If it fails, the versions that it has are listed after its errors.
command -v slurmrestd >/dev/null || exit 127
# Without privileges, it cannot leave these namespaces. It shares them only with its own user.
export SLURMRESTD_SECURITY=disable_unshare_files,disable_unshare_sysv
# It trusts only a pipe that belongs to its own user.
cat | slurmrestd -a rest_auth/local "$@" && exit
echo "Plugins:" >&2
{ slurmrestd -s list; slurmrestd -d list; } >&2
exit 1
