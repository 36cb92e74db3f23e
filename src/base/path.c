/* Paths as text. Trusts no input. */
#include "base/path.h"

#include "base/text.h"

const char *path_below(const char *path, const char *folder)
{
    const char *rest = text_after(path, folder);
    if (!rest || text_equal(folder, "/"))
        return rest;
    return *rest == '/' ? rest + 1 : *rest ? NULL : rest;
}

int path_normalize(const char *path, char *out, size_t size)
{
    if (*path != '/' || size < 2)
        return -EINVAL;
    size_t used = 0;
    for (size_t length = 0; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        if (length == 2 && text_after(path, ".."))
            return -EINVAL;
        if (length == 1 && *path == '.')
            continue;
        if (length + 2 > size - used)
            return -ENAMETOOLONG;
        out[used++] = '/';
        memcpy(out + used, path, length);
        used += length;
    }
    if (used == 0)
        out[used++] = '/';
    out[used] = '\0';
    return 0;
}

int path_prepend(char *rest, size_t size, const char *path)
{
    size_t length = strlen(path);
    size_t left = strlen(rest);
    if (length + left + 2 > size)
        return -ENAMETOOLONG;
    memmove(rest + length + 1, rest, left + 1);
    memcpy(rest, path, length + 1);
    rest[length] = '/';
    return 0;
}

const char *path_last(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int path_compare(const char *a, const char *b)
{
    const unsigned char *first = (const unsigned char *)a;
    const unsigned char *second = (const unsigned char *)b;
    for (; *first && *first == *second; first++)
        second++;
    return (*first == '/' ? 1 : 2 * *first) - (*second == '/' ? 1 : 2 * *second);
}
