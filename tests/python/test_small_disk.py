"""Tables in files, on a real file system that is small."""

from programs import output_of, python


def output_on_disk_of(size, folder, source):
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    mount = f'mount -t tmpfs -o size={size} tmpfs "$SHARDWIRE_DATA_DIR" && exec "$@"'
    return output_of([*private, mount, "sh", *python(source)], SHARDWIRE_DATA_DIR=str(folder))


def test_fifty_tables_of_32_kb_fit_in_4_mib(tmp_path):
    source = """
        worker = sw.join()
        tables = [worker.table(str(index), 8, storage="files") for index in range(50)]
        print(sum(len(table.pull(range(1000))) for table in tables))
    """
    assert output_on_disk_of("4m", tmp_path, source) == "50000\n"


def test_a_full_disk_fails_the_call_and_keeps_the_rows(tmp_path):
    source = """
        import numpy as np

        worker = sw.join()
        table = worker.table("t", 64, init=sw.Constant(1), storage="files")
        try:
            while True:
                count = table.count()
                table.pull(range(count, count + 100))
        except sw.Error as error:
            assert "No space left on device" in error.message, error
        assert table.count() == count >= 100
        table.add(range(count), np.ones((count, 64)))
        print((table.pull(range(count)) == 2).all())
    """
    for size in ("200k", "3m"):  # Within the table's first page, and past it.
        assert output_on_disk_of(size, tmp_path, source) == "True\n"
