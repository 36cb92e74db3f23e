/* What a sandbox starts from. Trusts the caller's disk. */
#include "image/image.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"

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
    *out = json_pack("{s:s,s:[],s:{s:s,s:s},s:s}", "base", "host", "layers", "env", "PATH",
                     DEFAULT_PATH, "LANG", "C.UTF-8", "shell",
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
    *out = json_pack("{s:o,s:[],s:{s:s},s:s}", "base", text_to_json(reference), "layers", "env",
                     "PATH", DEFAULT_PATH, "shell", "/bin/sh");
    return *out ? 0 : error_oom(err);
}

int image_of_base(const char *home, const char *reference, json_t **out, struct cloche_error *err)
{
    const char *folder = NULL;
    return image_kind_of(reference, &folder) == IMAGE_HOST ? resolve_host(home, out, err)
                                                           : resolve_rootfs(home, folder, out, err);
}

json_t *image_of_nothing(void)
{
    return json_pack("{s:[],s:{},s:s}", "layers", "env", "shell", "/bin/sh");
}

int image_of_id(const char *home, int home_fd, const char *id, json_t **out,
                struct cloche_error *err)
{
    auto_json json_t *image = NULL;
    auto_json json_t *checked = NULL;
    auto_pool struct pool pool = { 0 };
    int r = stack_read(home_fd, id, &image, err);
    const char *base = pool_text(&pool, get_member(image, "base"));
    if (r == 0 && base)
        r = image_of_base(home, base, &checked, err);
    if (r == 0 && (pool.failed || set_text(image, "id", id) < 0))
        r = error_oom(err);
    if (r == 0)
        *out = take_ptr(&image);
    return r;
}

bool image_is_host(const json_t *image)
{
    return text_equal(get_text(image, "base"), "host");
}

const char *image_rootfs(const json_t *image, struct pool *pool)
{
    const char *base = pool_text(pool, get_member(image, "base"));
    return base ? text_after(base, "rootfs:") : NULL;
}
