import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tightfit.storage.atomic import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def write(path, content=b"new", error=None):
    with atomic_write(path) as file:
        file.write(content)
        if error:
            raise error


def test_the_old_file_stays_until_the_new_one_is_complete(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interruption_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write(path, error=KeyboardInterrupt)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_errors_name_the_path_that_was_given(tmp_path):
    for path in (tmp_path / "absent" / "file", tmp_path):
        with pytest.raises((FileNotFoundError, IsADirectoryError, PermissionError)) as caught:
            write(path)
        assert caught.value.filename == str(path)
    with pytest.raises(OSError, match=r"No space left.*model"):
        write(tmp_path / "model", error=OSError(errno.ENOSPC, "No space left on device"))


@posix_only
def test_permissions_are_those_that_open_would_leave(tmp_path):
    path, plain = tmp_path / "file", tmp_path / "plain"
    write(path)
    plain.write_bytes(b"")
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@posix_only
def test_a_link_is_followed(tmp_path):
    link = tmp_path / "link"
    link.symlink_to("file")
    write(link)
    assert link.is_symlink()
    assert (tmp_path / "file").read_bytes() == b"new"


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as reader:
        content = reader.submit(pipe.read_bytes)
        write(pipe)
    assert content.result() == b"new"
    assert pipe.is_fifo()
