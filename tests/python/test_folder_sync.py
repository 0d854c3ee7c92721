"""Saves on a file system whose fsync fails."""

import errno
import os

import pytest

from programs import output_of, python

# No file system that a test can mount both takes files and refuses to sync a folder.
FAILING_FSYNC = """
#include <errno.h>
#include <sys/stat.h>

extern "C" int fsync(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !IS_AFFECTED(status.st_mode)) return 0;
  errno = ERROR;
  return -1;
}
"""

SAVE_AND_LOAD = """
import sys

with sw.join(shards=2) as worker:
    table = worker.table("t", 1)
    for _ in range(3):
        table.add([7], [[1]])
        worker.save(sys.argv[1], incremental=True)
    table.clear()
    print(worker.load(sys.argv[1]).generation, table.pull(7))
"""


def save_and_load(folder, kind, error, status):
    source, library = folder / "fsync.cpp", folder / "fsync.so"
    source.write_text(FAILING_FSYNC)
    defines = [f"-DIS_AFFECTED={kind}", f"-DERROR={error}"]
    output_of(["c++", "-shared", "-fPIC", *defines, source, "-o", library])
    return output_of([*python(SAVE_AND_LOAD), folder / "new/ckpt"], status, LD_PRELOAD=str(library))


@pytest.mark.parametrize("error", [errno.EINVAL, errno.EOPNOTSUPP])
def test_saves_work_where_folders_cannot_be_synced(tmp_path, error):
    assert save_and_load(tmp_path, "S_ISDIR", error, status=0) == "3 [3.]\n"


@pytest.mark.parametrize(("kind", "error"), [("S_ISDIR", errno.EIO), ("S_ISREG", errno.EINVAL)])
def test_any_other_failure_to_sync_fails_the_save(tmp_path, kind, error):
    last_line = save_and_load(tmp_path, kind, error, status=1).splitlines()[-1]
    assert "cannot sync" in last_line
    assert os.strerror(error) in last_line
