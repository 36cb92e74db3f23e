/* The OpenAPI document: openapi.json, with a path for each row of the table of operations. */
#include <ctype.h>

#include "base/text.h"
#include "model/spec.h"
#include "server/rest/rest.h"

extern const char openapi_base[];

static json_t *refer(const char *kind, const char *name, size_t length)
{
    return json_pack("{s:o}", "$ref",
                     json_sprintf("#/components/%s/%.*s", kind, (int)length, name));
}

#define COMPONENT(kind, name) refer(kind, name, strlen(name))

static json_t *media(const char *type, json_t *schema)
{
    return json_pack("{s:{s:o}}", type, "schema", schema);
}

static json_t *binary(void)
{
    return json_pack("{s:s,s:s}", "type", "string", "format", "binary");
}

static json_t *result_schema(const struct operation *operation)
{
    size_t length = strcspn(operation->result, "[");
    json_t *one = refer("schemas", operation->result, length);
    json_t *page = operation->result[length]
                       ? json_pack("{s:s,s:[s],s:{s:{s:s,s:o}}}", "type", "object", "required",
                                   "items", "properties", "items", "type", "array", "items", one)
                       : NULL;
    if (page && schema_find(operation->fields, "cursor"))
        set_member(get_member(page, "properties"), "next_cursor",
                   json_pack("{s:[s,s]}", "type", "string", "null"));
    return page ? page : one;
}

static json_t *describe_responses(const struct operation *operation)
{
    json_t *content = json_object();
    bool raw = operation->gather == GATHER_CONTENT;
    if (!raw && !operation->endless && !text_equal(operation->name, "file.read_tree"))
        json_object_update_new(content, media("application/json", result_schema(operation)));
    if (raw || operation->cargo == CARGO_ARCHIVE_OUT)
        json_object_update_new(
            content,
            media(raw || operation->scope == SCOPE_SANDBOX ? BYTES_TYPE : ARCHIVE_TYPE, binary()));
    if (operation->open && !operation->cargo && !operation->duplex) {
        json_object_update_new(content, media(EVENTS_TYPE, json_pack("{s:s}", "type", "string")));
        json_object_update_new(content, media(FRAMES_TYPE, binary()));
    }
    json_t *headers = json_pack("{s:o}", "X-Request-Id", COMPONENT("headers", "X-Request-Id"));
    if (operation_is_versioned(operation))
        set_member(headers, "ETag", COMPONENT("headers", "ETag"));
    json_t *done = json_pack("{s:s,s:o,s:o}", "description", "It is done.", "headers", headers,
                             "content", content);
    return json_pack("{s:o,s:O*,s:o,s:o,s:o,s:o}", operation->creates ? "201" : "200", done, "206",
                     raw ? done : NULL, "414", COMPONENT("responses", "LongHead"), "431",
                     COMPONENT("responses", "LongHead"), "4XX", COMPONENT("responses", "Problem"),
                     "5XX", COMPONENT("responses", "Problem"));
}

struct describer {
    const struct operation *operation;
    json_t *defaults;
    json_t *parameters;
};

/* A query has only text, so bytes that are no UTF-8 are simply escaped. */
static int add_parameter(const struct field *field, void *context)
{
    const struct describer *self = context;
    bool in_path = route_holds(self->operation, field->name);
    if ((!in_path && !route_takes_query(self->operation)) ||
        (self->operation->cargo == CARGO_BYTES_IN && text_equal(field->name, "content")))
        return 0;
    struct field as_text = *field;
    as_text.type =
        field->type == FIELD_NAME || field->type == FIELD_BYTES ? FIELD_TEXT : field->type;
    as_text.max = as_text.type == FIELD_TEXT ? LESSER(field->max, MAX_PATH_BYTES) : field->max;
    json_t *schema = field_describe(&as_text, false);
    json_t *usual = get_member(self->defaults, field->name);
    if (usual)
        json_object_set(schema, "default", usual);
    return add_item(self->parameters,
                    json_pack("{s:s,s:s,s:s,s:b,s:o,s:s*,s:o*}", "name", field->name, "in",
                              in_path ? "path" : "query", "description", field->about, "required",
                              field->required && !usual, "schema", schema, "style",
                              field->shape == SHAPE_MAP ? "deepObject" : NULL, "explode",
                              field->shape == SHAPE_MAP ? json_true() : NULL));
}

static json_t *describe_parameters(const struct operation *operation, json_t *defaults)
{
    auto_json json_t *parameters = json_array();
    int r = schema_each(operation->fields, add_parameter,
                        &(struct describer){ operation, defaults, parameters });
    const struct {
        bool applies;
        const char *name;
    } headers[] = {
        { operation->once != ONCE_NEVER, "Idempotency-Key" },
        { operation_takes_condition(operation), "If-Match" },
        { operation->endless ||
              (operation->open && !operation->need && !operation->cargo && !operation->duplex),
          "Last-Event-ID" },
        { operation->gather == GATHER_CONTENT && schema_find(operation->fields, "offset"),
          "Range" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(headers); i++)
        r |=
            headers[i].applies ? add_item(parameters, COMPONENT("parameters", headers[i].name)) : 0;
    return r < 0 ? NULL : take_ptr(&parameters);
}

static bool is_in_body(const struct field *field, const void *operation)
{
    return !route_holds(operation, field->name);
}

/* NULL if it has none. */
static json_t *describe_body(const struct operation *operation, const json_t *defaults)
{
    static const char *const types[] = { [CARGO_BYTES_IN] = BYTES_TYPE,
                                         [CARGO_TREE_IN] = FRAMES_TYPE,
                                         [CARGO_ARCHIVE_IN] = ARCHIVE_TYPE };
    if (route_takes_query(operation))
        return operation->cargo
                   ? json_pack("{s:o}", "content", media(types[operation->cargo], binary()))
                   : NULL;
    json_t *schema = schema_describe(operation->fields, false, is_in_body, operation);
    json_t *required = get_member(schema, "required");
    for (size_t i = json_array_size(required); i-- > 0;)
        if (get_member(defaults, json_string_value(json_array_get(required, i))))
            json_array_remove(required, i);
    return json_pack("{s:b,s:o}", "required", json_array_size(required) > 0, "content",
                     media("application/json", schema));
}

static json_t *describe(const struct operation *operation)
{
    auto_json json_t *defaults = route_defaults(operation);
    const char *again = operation->replayable ? "It is safe to send again."
                        : operation->once
                            ? "It is safe to send again only with the same Idempotency-Key."
                            : "It is not safe to send again.";
    return json_pack(
        "{s:s,s:s,s:s+,s:[s%],s:b,s:o,s:o*,s:o}", "operationId", operation->name, "summary",
        operation->summary, "description", again,
        operation->commands ? " A GET that asks for a WebSocket makes it a terminal." : "", "tags",
        operation->name, strcspn(operation->name, "."), "x-replayable", operation->replayable,
        "parameters", describe_parameters(operation, defaults), "requestBody",
        describe_body(operation, defaults), "responses", describe_responses(operation));
}

json_t *openapi_build(void)
{
    auto_json json_t *document = json_read(openapi_base, strlen(openapi_base));
    json_t *schemas = get_member(get_member(document, "components"), "schemas");
    int r = set_text(get_member(document, "info"), "version", CLOCHE_VERSION) |
            set_member(schemas, "Spec", schema_describe(spec_fields, false, NULL, NULL)) |
            set_member(schemas, "State",
                       field_describe(&(struct field){ .type = FIELD_TEXT, .choices = state_names },
                                      false));
    for (const struct operation *each = operations; each->name; each++) {
        char method[8] = "";
        for (size_t i = 0; each->route[i] != ' '; i++)
            method[i] = (char)tolower(each->route[i]);
        r |= set_member(member_or_new(get_member(document, "paths"), route_path(each), json_object),
                        method, describe(each));
    }
    return r < 0 ? NULL : take_ptr(&document);
}
