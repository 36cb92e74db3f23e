/* Reading a tar that may be compressed, and hashing it as it is underneath. */
#include <archive.h>

#include "oci/oci.h"

enum { BLOCK_BYTES = 256 << 10 };

int archive_failure(struct archive *archive, struct cloche_error *err)
{
    int code = archive_errno(archive);
    const char *why = archive_error_string(archive);
    if (code == ENOSPC || code == EDQUOT || code == EPIPE)
        return error_set(err, -code, "write");
    return error_say(err, code == EFBIG ? -EFBIG : -EBADMSG, "the tar is damaged: %s",
                     why ? why : "it ends too soon");
}

int decompressor_open(int fd, struct archive **out, struct cloche_error *err)
{
    struct archive *plain = *out = archive_read_new();
    /* Anything but OK would mean running a program for it. */
    if (!plain || archive_read_support_filter_gzip(plain) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(plain) != ARCHIVE_OK)
        return error_say(err, -EOPNOTSUPP, "this libarchive lacks gzip or zstd");
    archive_read_support_format_raw(plain);
    archive_read_support_format_empty(plain);
    struct archive_entry *entry = NULL;
    int r = archive_read_open_fd(plain, fd, BLOCK_BYTES);
    if (r == ARCHIVE_OK)
        r = archive_read_next_header(plain, &entry);
    return r == ARCHIVE_OK ? 1 : r == ARCHIVE_EOF ? 0 : archive_failure(plain, err);
}

static la_ssize_t read_plain(struct archive *tar, void *context, const void **data)
{
    struct tar_reader *reader = context;
    size_t size = 0;
    la_int64_t offset = 0;
    int r =
        reader->plain ? archive_read_data_block(reader->plain, data, &size, &offset) : ARCHIVE_EOF;
    if (r == ARCHIVE_EOF) {
        reader->plain = NULL;
        return 0;
    }
    if (r != ARCHIVE_OK)
        archive_copy_error(tar, reader->plain);
    else if (size > reader->room)
        archive_set_error(tar, EFBIG, "it is far longer than the files in it");
    if (r != ARCHIVE_OK || size > reader->room)
        return -1;
    reader->room -= size;
    hasher_add(reader->hasher, *data, size);
    return (la_ssize_t)size;
}

/* For a process that is about to exit: nothing is freed. */
int tar_reader_open(struct tar_reader *reader, int fd, struct cloche_error *err)
{
    int r = decompressor_open(fd, &reader->plain, err);
    if (r < 0 || !(reader->tar = archive_read_new()))
        return r < 0 ? r : error_oom(err);
    if (r == 0)
        reader->plain = NULL;
    archive_read_support_format_tar(reader->tar);
    archive_read_support_format_empty(reader->tar);
    return archive_read_open(reader->tar, reader, NULL, read_plain, NULL) == ARCHIVE_OK
               ? 0
               : archive_failure(reader->tar, err);
}

int tar_reader_finish(struct tar_reader *reader, struct digest *diff_id, struct cloche_error *err)
{
    const void *data = NULL;
    la_ssize_t got = 0;
    while ((got = read_plain(reader->tar, reader, &data)) > 0)
        continue;
    *diff_id = hasher_end(reader->hasher);
    return got < 0 ? archive_failure(reader->tar, err) : 0;
}
