/* From the name of an image to the folders that it is made of. Trusts the caller's disk. */
#include "image/image.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

const char *const host_folders[] = {
    "usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", NULL
};

static int resolve_host(const char *home, json_t **out, struct cloche_error *err)
{
    for (size_t i = 0; host_folders[i]; i++)
        if (path_below(home + 1, host_folders[i]))
            return error_invalid(err, "image",
                                 "the host image would show Cloche's own state in %s; set "
                                 "CLOCHE_HOME to a folder outside /%s",
                                 home, host_folders[i]);
    *out = json_pack("{s:s,s:b,s:[],s:{s:s,s:s},s:s}", "reference", "host", "host", true, "layers",
                     "env", "PATH", DEFAULT_PATH, "LANG", "C.UTF-8", "shell",
                     access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh");
    return *out ? 0 : error_oom(err);
}

static int resolve_rootfs(const char *home, const char *folder, json_t **out,
                          struct cloche_error *err)
{
    char reference[sizeof("rootfs:") + PATH_MAX] = "rootfs:";
    char *path = reference + strlen(reference);
    struct stat status;
    if (!realpath(folder, path) || stat(path, &status) < 0)
        return error_invalid(err, "image",
                             "cannot use 'rootfs:%s': %s; give a folder that holds an unpacked "
                             "root file system",
                             folder, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return error_invalid(
            err, "image", "cannot use 'rootfs:%s': it is not a folder; unpack it into one", folder);
    if (path_below(home, path) || path_below(path, home))
        return error_invalid(err, "image",
                             "cannot use 'rootfs:%s': it overlaps Cloche's own state in %s; choose "
                             "another folder, or use the image 'host'",
                             folder, home);
    *out = json_pack("{s:o,s:[o],s:{s:s},s:s}", "reference", text_to_json(reference), "layers",
                     text_to_json(path), "env", "PATH", DEFAULT_PATH, "shell", "/bin/sh");
    return *out ? 0 : error_oom(err);
}

int image_resolve(const char *home, const char *reference, json_t **out, struct cloche_error *err)
{
    if (text_equal(reference, "host"))
        return resolve_host(home, out, err);
    const char *folder = text_after(reference, "rootfs:");
    if (folder)
        return resolve_rootfs(home, folder, out, err);
    return error_invalid(err, "image",
                         "unknown image '%s'; use 'host' for this machine's programs, or "
                         "'rootfs:DIR' for an unpacked root file system",
                         reference);
}
