/* sandbox.run: a sandbox that lasts as long as one command. */
#include "model/spec.h"
#include "ops/handlers.h"

const struct field run_fields[] = {
    { .fields = identity_fields },
    { .fields = spec_fields },
    { .fields = command_fields },
    { .fields = replace_fields },
    { 0 },
};

struct run {
    struct filter filter;
    struct call call;
    struct record record;
    json_t *warnings;
};

static struct run *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct run, filter.stream);
}

static int end_sandbox(struct run *self, struct cloche_error *err)
{
    return self->filter.inner ? manager_stop(&self->call, &self->record,
                                             &(struct order){ .reason = "finished" }, err)
                              : 0;
}

static void conclude(struct run *self, json_t *result)
{
    struct cloche_error error;
    if (record_reconcile(self->call.manager, &self->record, get_member(result, "status"), &error) <
            0 ||
        end_sandbox(self, &error) < 0)
        add_item(self->warnings, json_string(error.message));
    json_object_del(result, "status");
    int kept = self->record.fleeting ? manager_settle_run(&self->call, &self->record, &error) : 0;
    if (kept < 0)
        add_item(self->warnings, json_string(error.message));
    if (kept != 0)
        set_member(result, "workspace_changed", json_true());
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct run *self = self_of(stream);
    int r = stream_read(self->filter.inner, event, err);
    if (r <= 0 || event->kind == EVENT_DATA)
        return r;
    if (event->kind == EVENT_END)
        conclude(self, event->json);
    if (json_array_size(self->warnings) && json_object_set(event->json, "warnings", self->warnings))
        return error_oom(err);
    return 1;
}

static void close_stream(struct stream *stream)
{
    struct run *self = self_of(stream);
    struct cloche_error ignored;
    if (!self->call.principal) /* whose run goes on, and ends with its command */
        BEST_EFFORT(end_sandbox(self, &ignored));
    stream_close(self->filter.inner);
    record_clear(&self->record);
    json_decref(self->warnings);
    free(self);
}

int op_run(const struct request *request, struct stream **out, struct cloche_error *err)
{
    static const struct stream_methods methods = FILTER_METHODS(read_event, close_stream);
    struct run *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct run){ .filter.stream.methods = &methods,
                          .call = *request->call,
                          .warnings = json_array() };
    self->call.chosen_id = NULL;
    self->call.cancel_fd = -1; /* ending the sandbox is how a run is cancelled */
    auto_stream struct stream *stream = &self->filter.stream;
    auto_json json_t *args = json_copy((json_t *)request->args);
    auto_json json_t *command = schema_select(command_fields, args);
    bool ephemeral =
        get_member(args, "ephemeral") ? get_flag(args, "ephemeral") : !get_member(args, "name");
    if (!command || set_member(args, "ephemeral", json_boolean(ephemeral)) < 0)
        return error_oom(err);

    /* These are the sandbox's, and so its later commands' too. */
    json_object_del(command, "env");
    json_object_del(command, "user");
    json_object_del(command, "ulimits");
    if (get_member(args, "main"))
        return error_invalid(err, "main",
                             "the command of a run is its main process; leave main out");
    if (command_check(command, err) < 0)
        return negative(err->code);
    if ((!ephemeral && set_member(args, "main", json_copy(command)) < 0) ||
        command_mark(request->call, command, true) < 0)
        return error_oom(err);
    struct creation creation = { args, command, &self->filter.inner, self->warnings,
                                 ephemeral && !get_member(request->args, "ephemeral") };
    int r = manager_create(request->call, &creation, &self->record, err);
    if (r == 0)
        r = capture_wrap(request, &self->filter.inner, err);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
