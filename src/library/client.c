/* Clients, cancelling, and operations by name. Trusts the caller's pointers, and none of its data.
 */
#include <stdio.h>
#include <sys/eventfd.h>

#include "library/library.h"

struct cloche_cancel {
    int fd;
};

_Static_assert(sizeof(struct cloche_client_options) == 64, "a public layout");

const char *cloche_version(void)
{
    return CLOCHE_VERSION;
}

void cloche_free(void *memory)
{
    free(memory);
}

int cloche_client_open(const struct cloche_client_options *options, struct cloche_client **out,
                       struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = { 0 };
    struct cloche_client_options chosen;
    args_take_options(&args, options, &chosen, sizeof(chosen));
    auto_free struct cloche_client *client = calloc(1, sizeof(*client));
    if (!client)
        return error_oom(err);
    struct cloche_store store;
    args_take_options(&args, chosen.store, &store, sizeof(store));
    args_begin(&args, NULL);
    args_add_flags(&args, chosen.flags, (const char *const[]){ "in_memory", NULL });
    client->mock = bridge_to(chosen.mock_callback, chosen.mock_context);
    struct manager_options wanted = { chosen.home, .in_memory = get_flag(args.json, "in_memory"),
                                      .store = chosen.store ? &store : NULL,
                                      .mock_callback =
                                          chosen.mock_callback ? &client->mock.callback : NULL };
    if (wanted.in_memory && wanted.home)
        return error_invalid(err, "home", "a client that is in memory has no home; leave one out");
    if (args_check(&args, err) < 0 ||
        ops_connect(&wanted, chosen.url, chosen.api_key, &client->base, err) < 0)
        return negative(err->code);
    client->references = 1;
    snprintf(client->caller, sizeof(client->caller), "uid:%u", getuid());
    *out = take_ptr(&client);
    return 0;
}

struct cloche_client *client_hold(struct cloche_client *client)
{
    client->references++;
    return client;
}

void cloche_client_free(struct cloche_client *client)
{
    if (!client || --client->references > 0)
        return;
    ops_disconnect(&client->base);
    own_providers_free(client->providers);
    free(client);
}

int cloche_cancel_new(struct cloche_cancel **out, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_free struct cloche_cancel *cancel = malloc(sizeof(*cancel));
    if (!cancel || (cancel->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return error_errno(err, "make a way to cancel");
    *out = take_ptr(&cancel);
    return 0;
}

void cloche_cancel_trigger(struct cloche_cancel *cancel)
{
    eventfd_write(cancel->fd, 1);
}

void cloche_cancel_free(struct cloche_cancel *cancel)
{
    if (cancel)
        close(cancel->fd);
    free(cancel);
}

struct call client_call(const struct cloche_client *client, const struct cloche_cancel *cancel)
{
    return (struct call){ client->base.manager, client->caller, cancel ? cancel->fd : -1,
                          .remote = client->base.remote };
}

int client_run(const struct cloche_client *client, const char *operation, const json_t *args,
               const struct cloche_cancel *cancel, json_t **out, struct cloche_error *err)
{
    struct call call = client_call(client, cancel);
    auto_json json_t *result = NULL;
    /* Its own, since a call that succeeds may have met failures on the way. */
    struct cloche_error error;
    int r = args ? ops_call(&call, operation, args, &result, &error) : error_oom(&error);
    if (r < 0)
        *err = error;
    else if (out)
        *out = take_ptr(&result);
    return r;
}

int cloche_call(struct cloche_client *client, const char *operation, const char *args,
                struct cloche_cancel *cancel, char **result, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args parsed = { 0 };
    auto_json json_t *value = NULL;
    args_begin(&parsed, args);
    if (args_check(&parsed, err) < 0 ||
        client_run(client, operation, parsed.json, cancel, &value, err) < 0)
        return negative(err->code);
    auto_buffer struct buffer text = { 0 };
    json_write(value, &text);
    if (!buffer_text(&text))
        return error_oom(err);
    if (result)
        *result = (char *)take_ptr(&text.data);
    return 0;
}
