"""Refuse a store on a network file system.

SQLite's write-ahead log is indexed in shared memory, which two hosts do not share, and a client's
cache may ignore locks and flushes.
"""

from pathlib import Path

from gradeline_stages.core.errors import UsageError

NETWORK_FILE_SYSTEMS = frozenset(
    {"cifs", "smb3", "nfs", "nfs4", "davfs", "ceph", "glusterfs", "lustre", "afs"}
    | {f"fuse.{name}" for name in ("sshfs", "glusterfs", "ceph-fuse", "rclone", "s3fs", "gcsfuse")}
    | {"fuse.gvfsd-fuse"}
)


def check_local_file_system(store_path: Path) -> None:
    """Raise UsageError if `store_path`, which need not exist, is on a network file system."""
    import psutil  # slow to import, and most commands open no store

    resolved_path = store_path.resolve()
    # Of several mounts on one point, the last is visible.
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    mount_point = next((p for p in (resolved_path, *resolved_path.parents) if p in types), None)
    if mount_point and types[mount_point] in NETWORK_FILE_SYSTEMS:
        raise UsageError(
            f"store: {store_path} is on a network file system ({types[mount_point]} at "
            f"{mount_point}), where a live store can be corrupted: keep it on a local disk, and "
            "copy it to the share with `gradeline backup`"
        )
