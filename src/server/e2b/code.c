/* The code interpreter, on port 49999. A context's id is its name. */
#include "code/code.h"
#include "base/clock.h"
#include "server/e2b/internal.h"

enum { BEAT_MS = 30000 };

/* E2B has started these before anybody asks. Here, each starts at its first use. */
static const char *const usual_contexts[] = { "python", "javascript", NULL };

static json_t *addressed(const struct parley *self, const char *context)
{
    return json_pack("{s:s,s:o*}", "sandbox", sandbox_id(self), "context",
                     context ? text_to_json(context) : NULL);
}

static const json_t *list_contexts(struct parley *self, struct cloche_error *err)
{
    return get_member(parley_ask(self, "code.list", addressed(self, NULL), err), "items");
}

static const json_t *find_context(const json_t *contexts, const char *name)
{
    for (size_t i = 0; i < json_array_size(contexts); i++)
        if (text_equal(get_text(json_array_get(contexts, i), "name"), name))
            return json_array_get(contexts, i);
    return NULL;
}

static json_t *view_context(const json_t *context)
{
    return json_pack("{s:O,s:O,s:O}", "id", get_member(context, "name"), "language",
                     get_member(context, "language"), "cwd", get_member(context, "cwd"));
}

/* As in E2B, code runs as root, where there is more than one user. Kept; NULL is a failure. */
static const json_t *make_context(struct parley *self, const char *name, json_t *language,
                                  const char *cwd, struct cloche_error *err)
{
    bool has_root = provider_name_is_local(get_text(self->sandbox, "provider"));
    return parley_ask(self, "code.create",
                      json_pack("{s:s,s:s*,s:O*,s:s*,s:s*,s:o}", "sandbox", sandbox_id(self),
                                "name", name, "language", language, "cwd", cwd, "user",
                                has_root ? "root" : NULL, "env", view_environment(self->sandbox)),
                      err);
}

static PARLEY_HANDLER(context_create)
{
    struct actor actor = { 0 };
    const json_t *given = get_member(self->body, "cwd");
    if (given && !json_is_string(given))
        return error_invalid(err, "cwd", "cwd: give a path");
    const char *cwd = actor_resolve(self, &actor, json_string_value(given), err);
    json_t *language = get_member(self->body, "language");
    if (!cwd)
        return negative(err->code);
    const json_t *context = make_context(self, NULL, language, cwd, err);
    if (!context && text_equal(err->field, "cwd") &&
        parley_ask(self, "file.mkdir",
                   file_arguments(self, &actor, cwd, json_pack("{s:b}", "parents", true)), err))
        context = make_context(self, NULL, language, cwd, err);
    return context ? parley_answer(self, 200, view_context(context), err) : negative(err->code);
}

static PARLEY_HANDLER(context_list)
{
    const json_t *contexts = list_contexts(self, err);
    const char *cwd = contexts ? actor_resolve(self, &(struct actor){ 0 }, NULL, err) : NULL;
    if (!cwd)
        return negative(err->code);
    auto_json json_t *all = json_array();
    int r = 0;
    for (const char *const *name = usual_contexts; *name; name++) {
        const json_t *context = find_context(contexts, *name);
        r |= add_item(
            all, context ? view_context(context)
                         : json_pack("{s:s,s:s,s:s}", "id", *name, "language", *name, "cwd", cwd));
    }
    for (size_t i = 0; i < json_array_size(contexts); i++)
        if (text_index(usual_contexts, get_text(json_array_get(contexts, i), "name")) < 0)
            r |= add_item(all, view_context(json_array_get(contexts, i)));
    return parley_answer(self, 200, r < 0 ? NULL : take_ptr(&all), err);
}

static int refuse_context(struct cloche_error *err)
{
    return error_typed(err, -ENOENT, "context_not_found", "Context not found");
}

static int change_context(struct parley *self, const char *operation, struct cloche_error *err)
{
    const char *id = get_text(self->parts, "id");
    if (!id)
        return refuse_context(err);
    if (parley_ask(self, operation, addressed(self, id), err) ||
        (error_is(err, "context_not_found") && text_index(usual_contexts, id) >= 0))
        return parley_acknowledge(self, 204);
    return text_equal(err->field, "context") ? refuse_context(err) : negative(err->code);
}

static PARLEY_HANDLER(context_restart)
{
    return change_context(self, "code.restart", err);
}

static PARLEY_HANDLER(context_remove)
{
    return change_context(self, "code.remove", err);
}

static int add_piece(const char *piece, size_t size, void *out)
{
    buffer_add(out, piece, size);
    return 0;
}

/* Takes over line. All in ASCII, since the JavaScript SDK spoils a character that a read splits. */
static void write_line(struct buffer *out, const char *type, json_t *line)
{
    auto_json json_t *taken = line;
    out->failed |= set_text(taken, "type", type) < 0 ||
                   json_dump_callback(taken, add_piece, out, JSON_COMPACT | JSON_ENSURE_ASCII) < 0;
    buffer_add_text(out, "\n");
}

static void write_beat(struct parley *self, struct buffer *out)
{
    (void)self;
    write_line(out, "keepalive", json_object());
}

static void write_output(const struct chunk *chunk, struct buffer *out)
{
    json_t *line = json_pack("{s:I}", "timestamp", (json_int_t)chunk->time_us * 1000);
    out->failed |= set_bytes(line, "text", chunk->data, chunk->size) < 0;
    json_object_del(line, "text_base64");
    write_line(out, source_names[chunk->source], line);
}

static void write_result(json_t *result, struct buffer *out)
{
    json_t *line = json_copy(result);
    set_member(line, "is_main_result", json_boolean(get_flag(result, "main")));
    json_object_del(line, "main");
    write_line(out, "result", line);
}

/* E2B has no place for notes, and a context that has lost its state must not go unsaid. */
static void write_notes(const json_t *execution, struct buffer *out)
{
    const json_t *notes = get_member(execution, "notes");
    auto_buffer struct buffer text = { 0 };
    for (size_t i = 0; i < json_array_size(notes); i++)
        buffer_add_format(&text, "cloche: %s\n", get_text(json_array_get(notes, i), "message"));
    if (get_integer(execution, "dropped_bytes", 0))
        buffer_add_format(&text, "cloche: %lld bytes of output were not read in time\n",
                          (long long)get_integer(execution, "dropped_bytes", 0));
    if (text.size)
        write_output(&(struct chunk){ SOURCE_STDERR, 0, clock_wall_us(), text.data, text.size },
                     out);
}

static int write_event(struct parley *self, const struct event *event, struct buffer *out)
{
    if (event->kind == EVENT_DATA && event->chunk.size > 0)
        write_output(&event->chunk, out);
    if (event->kind == EVENT_ITEM)
        write_result(event->json, out);
    if (event->kind != EVENT_END)
        return 1;
    if (text_equal(get_text(event->json, "reason"), "sandbox_stopped"))
        return rpc_cut(self);
    write_notes(event->json, out);
    write_line(out, "number_of_executions",
               json_pack("{s:O}", "execution_count", get_member(event->json, "execution_count")));
    if (get_member(event->json, "error"))
        write_line(out, "error", json_copy(get_member(event->json, "error")));
    write_line(out, "end_of_execution", json_object());
    return 0;
}

static int write_failure(struct parley *self, const struct cloche_error *error, struct buffer *out)
{
    if (error->code == -ECANCELED)
        return error->code;
    if (error->code == -ESRCH || error_is(error, "sandbox_not_found"))
        return rpc_cut(self);
    write_line(out, "error",
               json_pack("{s:s,s:s,s:s}", "name", "SandboxError", "value", error->message,
                         "traceback", ""));
    return 0;
}

/* The name of the context that the body means, which exists once this returns; or NULL. */
static const char *choose_context(struct parley *self, struct cloche_error *err)
{
    const char *id = get_text(self->body, "context_id");
    json_t *language = get_member(self->body, "language");
    if (get_member(self->body, "context_id") && (language || !id)) {
        error_invalid(err, "context_id", "give either the id of a context or a language");
        return NULL;
    }
    if (language && !json_is_string(language)) {
        error_invalid(err, "language", "language: give its name");
        return NULL;
    }
    if (language && code_check_language(NULL, language, err) < 0)
        return NULL;
    const char *name = id         ? id
                       : language ? code_language_name(json_string_value(language))
                                  : "python";
    const json_t *contexts = list_contexts(self, err);
    if (!contexts || find_context(contexts, name))
        return contexts ? name : NULL;
    if (id && text_index(usual_contexts, id) < 0) {
        refuse_context(err);
        return NULL;
    }
    const char *cwd = actor_resolve(self, &(struct actor){ 0 }, NULL, err);
    return cwd && (make_context(self, name, NULL, cwd, err) || err->code == -EEXIST) ? name : NULL;
}

/* A client that leaves closes the stream, and so interrupts the code. */
static PARLEY_HANDLER(execute)
{
    static const struct wording wording = { "application/x-ndjson", write_beat, write_event,
                                            write_failure, write_beat };
    const char *context = choose_context(self, err);
    if (!context ||
        parley_open(self, "code.run",
                    json_pack("{s:s,s:s,s:O?,s:O?}", "sandbox", sandbox_id(self), "context",
                              context, "code", get_member(self->body, "code"), "env",
                              get_member(self->body, "env_vars")),
                    err) < 0)
        return negative(err->code);
    self->beat_ms = BEAT_MS;
    return parley_relay(self, &wording);
}

static PARLEY_HANDLER(health)
{
    return parley_answer(self, 200, json_string("OK"), err);
}

const struct dialect_route code_routes[] = {
    { "POST /execute", "e2b.code.execute", execute },
    { "POST /contexts", "e2b.code.create", context_create },
    { "GET /contexts", "e2b.code.list", context_list },
    { "POST /contexts/{id}/restart", "e2b.code.restart", context_restart },
    { "DELETE /contexts/{id}", "e2b.code.remove", context_remove },
    { "GET /health", "e2b.code.health", health },
    { 0 },
};
