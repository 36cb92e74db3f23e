/* From a method and a path to an operation. */
#include "base/text.h"
#include "server/rest/internal.h"

/* A WebSocket always starts as a GET. */
static bool takes(const struct operation *operation, const struct exchange *exchange)
{
    if (http_wants_websocket(exchange) && operation->commands)
        return true;
    return route_has_method(operation,
                            text_equal(exchange->method, "HEAD") ? "GET" : exchange->method);
}

int route_find(struct errand *self, const char *path, struct cloche_error *err)
{
    auto_buffer struct buffer allowed = { 0 };
    for (const struct operation *each = operations; each->name; each++) {
        if (!path_match(route_path(each), path, NULL))
            continue;
        if (takes(each, self->visit->exchange)) {
            self->operation = each;
            return path_match(route_path(each), path, self->args) < 0
                       ? error_say(err, -EINVAL, "the path has a broken escape; write %% as %%25")
                       : 0;
        }
        buffer_add_format(&allowed, "%s%.*s", allowed.size ? ", " : "",
                          (int)strcspn(each->route, " "), each->route);
    }
    return allowed.size && buffer_text(&allowed)
               ? visit_refuse_method(self->visit, (char *)allowed.data, err)
               : error_typed(err, -ENOENT, "route_not_found",
                             "there is no such route; " API_PREFIX "/openapi.json lists them");
}
