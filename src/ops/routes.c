/* What a server and its clients both read out of an operation's route. */
#include "base/text.h"
#include "ops/ops.h"

const char *route_path(const struct operation *operation)
{
    return strchr(operation->route, '/');
}

bool route_has_method(const struct operation *operation, const char *method)
{
    const char *rest = text_after(operation->route, method);
    return rest && *rest == ' ';
}

bool route_holds(const struct operation *operation, const char *field)
{
    char slot[80];
    return text_format(slot, sizeof(slot), "{%s}", field) == 0 && strstr(operation->route, slot);
}

bool route_takes_query(const struct operation *operation)
{
    return route_has_method(operation, "GET") || route_has_method(operation, "DELETE") ||
           (operation->cargo && operation->cargo != CARGO_ARCHIVE_OUT);
}

json_t *route_defaults(const struct operation *operation)
{
    return operation->defaults ? json_read(operation->defaults, strlen(operation->defaults))
                               : json_object();
}

bool operation_is_versioned(const struct operation *operation)
{
    return text_has_word("Sandbox Computer Control", " ", operation->result);
}

bool operation_takes_condition(const struct operation *operation)
{
    return operation->scope == SCOPE_SANDBOX ? operation_is_versioned(operation)
                                             : schema_find(operation->fields, "if_version") != NULL;
}
