"""A network of nothing but loopback, for Ray, which otherwise looks for metadata services."""

UNSHARE = ("unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child")
# The shell stays, because a namespace's first process must reap the orphans.
LOOPBACK_ONLY = (*UNSHARE, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh")
