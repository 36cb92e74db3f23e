/* Matching a request's path. It is split before any escape is undone. */
#include "base/text.h"
#include "server/door/door.h"

int path_match(const char *pattern, const char *path, json_t *parts)
{
    while (*pattern == '/' && *path == '/') {
        size_t wanted = strcspn(++pattern, "/");
        size_t given = strcspn(++path, "/");
        if (*pattern == '{' ? given == 0 : wanted != given || memcmp(pattern, path, given) != 0)
            return 0;
        auto_buffer struct buffer value = { 0 };
        if (*pattern == '{' && parts &&
            (http_decode(path, given, false, &value) < 0 ||
             json_object_setn_new(parts, pattern + 1, wanted - 2,
                                  bytes_to_json(value.data, value.size)) < 0))
            return -EINVAL;
        pattern += wanted;
        path += given;
    }
    return !*pattern && !*path;
}
