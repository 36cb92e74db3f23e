/* A kernel from a Debian package. Nothing in it is installed or run. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "kernel/kernel.h"

enum { BLOCK_BYTES = 256 << 10 };
#define CONTENTS "contents.tar"

static const char fetch_script[] =
    "name=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p' | head -n 1)\n"
    "[ -n \"$name\" ] || { echo 'apt knows no linux-image-cloud-amd64' >&2; exit 1; }\n"
    "apt-get -qq -o APT::Sandbox::User=\"$(id -un)\" download \"$name\" && mv \"$name\"_*.deb "
    "\"$0\"";

static void archive_discard(struct archive *archive)
{
    archive_read_free(archive);
}
DEFINE_AUTO(struct archive, archive_discard)

int package_fetch(const char *path, struct cloche_error *err)
{
    if (process_run((const char *const[]){ "sh", "-c", fetch_script, path, NULL }, err) == 0)
        return 0;
    const char *said = text_after(err->message, "sh failed: ");
    return error_say(err, -EIO, "cannot fetch Debian's cloud kernel: %s",
                     said ? said : err->message);
}

static int take_out(struct archive *archive, int dir_fd, const char *name)
{
    auto_close int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd < 0 || archive_read_data_into_fd(archive, fd) != ARCHIVE_OK ? ARCHIVE_FATAL
                                                                          : ARCHIVE_OK;
}

/* Without a folder for the modules, path is the package, and its contents are wanted. */
static int unpack(const char *path, const char *image_path, int modules_fd,
                  struct cloche_error *err)
{
    AUTO(archive_discard_at) struct archive *archive = archive_read_new();
    if (!archive)
        return error_oom(err);
    archive_read_support_filter_all(archive);
    (modules_fd < 0 ? archive_read_support_format_ar : archive_read_support_format_tar)(archive);
    struct archive_entry *entry = NULL;
    int r = archive_read_open_filename(archive, path, BLOCK_BYTES);
    while (r == ARCHIVE_OK && (r = archive_read_next_header(archive, &entry)) == ARCHIVE_OK) {
        const char *name = archive_entry_pathname(entry);
        name = name && archive_entry_size(entry) > 0 ? path_last(name) : "";
        if (text_after(name, modules_fd < 0 ? "data.tar" : "vmlinuz"))
            r = take_out(archive, AT_FDCWD, image_path);
        else if (modules_fd >= 0 && strstr(name, ".ko"))
            r = take_out(archive, modules_fd, name);
    }
    const char *why = archive_error_string(archive);
    if (r != ARCHIVE_EOF)
        return error_say(err, -EINVAL, "%s", why ? why : strerror(errno));
    return access(image_path, F_OK) < 0 ? error_say(err, -EINVAL, "it holds no kernel") : 0;
}

int package_unpack(const char *path, const char *image_path, const char *modules_path,
                   struct cloche_error *err)
{
    int r = dir_make(AT_FDCWD, modules_path, 0700);
    auto_close int modules_fd = r < 0 ? r : dir_open(AT_FDCWD, modules_path);
    if (modules_fd < 0)
        return error_set(err, modules_fd, "write to CLOCHE_HOME");
    return unpack(path, CONTENTS, -1, err) < 0 ? negative(err->code)
                                               : unpack(CONTENTS, image_path, modules_fd, err);
}
