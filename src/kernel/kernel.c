/* From what the caller names, or the distribution has, to a kernel and its modules. */
#include "kernel/kernel.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "base/fd.h"
#include "base/text.h"

#define MAX_KERNEL_BYTES (256 * MIB)
#define FETCHED "package.deb"
#define UNPACKED_IMAGE "vmlinuz"
#define UNPACKED_MODULES "unpacked"

/* Of the x86 boot protocol. */
enum { MAGIC_AT = 0x202, VERSION_POINTER_AT = 0x20e, VERSION_BASE = 0x200, MAX_RELEASE = 64 };

struct source_of_kernel {
    const char *package;
    const char *image;
    const char *modules;
};

/* The working directory is about to change. */
static int resolve(struct job *job, const char *key, const char **out, struct cloche_error *err)
{
    const char *given = job_text(job, key);
    char *path = given ? realpath(given, NULL) : NULL;
    if (given && !path)
        return error_invalid(err, key, "%s: cannot use '%s': %s", key, given, strerror(errno));
    *out = path ? pool_take(&job->pool, path) : NULL;
    return job->pool.failed ? error_oom(err) : 0;
}

static int read_arguments(struct job *job, struct source_of_kernel *out, struct cloche_error *err)
{
    if (resolve(job, "package", &out->package, err) < 0 ||
        resolve(job, "kernel", &out->image, err) < 0 ||
        resolve(job, "modules", &out->modules, err) < 0)
        return negative(err->code);
    if (out->package && out->image)
        return error_invalid(err, "package", "package: give a package or a kernel, not both");
    if (out->modules && !out->image)
        return error_invalid(err, "modules", "modules: they belong to a kernel; give --kernel too");
    return 0;
}

/* Where there is no apt, the distribution's package may be the one that is running. */
static int find_usual(struct job *job, struct source_of_kernel *source, struct cloche_error *err)
{
    if (package_fetch(FETCHED, err) == 0) {
        source->package = FETCHED;
        return 0;
    }
    struct utsname machine = { 0 };
    char path[PATH_MAX];
    uname(&machine);
    snprintf(path, sizeof(path), "/boot/vmlinuz-%s", machine.release);
    if (access(path, R_OK) < 0)
        return error_advise(err, "run 'apt-get update', or give --package or --kernel");
    source->image = pool_take(&job->pool, strdup(path));
    return source->image ? 0 : error_oom(err);
}

static int read_image(const char *path, struct buffer *image, char release[MAX_RELEASE],
                      struct cloche_error *err)
{
    int r = file_read(AT_FDCWD, path, MAX_KERNEL_BYTES, image);
    if (r < 0 || !buffer_text(image))
        return error_set(err, r < 0 ? r : -ENOMEM, "read the kernel '%s'", path);
    size_t at = image->size > VERSION_POINTER_AT + 1 && !memcmp(image->data + MAGIC_AT, "HdrS", 4)
                    ? VERSION_BASE + (size_t)(image->data[VERSION_POINTER_AT] |
                                              image->data[VERSION_POINTER_AT + 1] << 8)
                    : SIZE_MAX;
    if (at >= image->size)
        return error_invalid(
            err, "kernel", "kernel: '%s' is not an x86 kernel; give a vmlinuz or a bzImage", path);
    text_printable(release, MAX_RELEASE, image->data + at, strcspn((char *)image->data + at, " "));
    return 0;
}

JOB(job_kernel)
{
    struct source_of_kernel source = { 0 };
    if (read_arguments(job, &source, err) < 0)
        return negative(err->code);
    if (fchdir(job->lease.fd) < 0 ||
        dir_make_all(AT_FDCWD, VM_KERNEL "/" KERNEL_TEMPLATES, 0700) < 0)
        return error_errno(err, "write to CLOCHE_HOME");
    if (!source.package && !source.image && find_usual(job, &source, err) < 0)
        return negative(err->code);
    if (source.package && package_unpack(source.package, source.image = UNPACKED_IMAGE,
                                         source.modules = UNPACKED_MODULES, err) < 0)
        return error_wrap(err, err->code, "cannot use the package '%s'", source.package);

    auto_buffer struct buffer image = { 0 };
    char release[MAX_RELEASE];
    char installed[PATH_MAX];
    if (read_image(source.image, &image, release, err) < 0)
        return negative(err->code);
    snprintf(installed, sizeof(installed), "/lib/modules/%s", release);
    if (!source.modules && access(installed, F_OK) == 0)
        source.modules = installed;
    auto_json json_t *facts = json_pack("{s:s,s:[]}", "release", release, "modules");
    if (modules_pack(source.modules, VM_KERNEL "/" KERNEL_MODULES, get_member(facts, "modules"),
                     err) < 0)
        return negative(err->code);
    int r = file_create(AT_FDCWD, VM_KERNEL "/" KERNEL_IMAGE, 0400, image.data, image.size);
    if (r == 0)
        r = facts_write(AT_FDCWD, VM_KERNEL "/" KERNEL_FACTS, facts);
    if (r < 0 || syncfs(job->lease.fd) < 0)
        return error_set(err, r < 0 ? r : -errno, "write to CLOCHE_HOME");
    *out = take_ptr(&facts);
    return 0;
}
