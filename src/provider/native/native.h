/* The library's side of a keeper, which the native, vm, shell and opensandbox providers share. */
#pragma once

#include <limits.h>

#include "journal/journal.h"
#include "provider/provider.h"

/* connection.c */

/* Sends a request to the sandbox's keeper; -ESRCH if it has none. */
MUST_CHECK int keeper_ask(const struct target *target, const char *verb, const json_t *args,
                          struct channel *out, struct cloche_error *err);
/* Without a target, nothing ends the wait. */
MUST_CHECK int keeper_await_reply(struct channel *channel, const struct target *target,
                                  json_t **out, struct cloche_error *err);
MUST_CHECK int keeper_call(const struct target *target, const char *verb, const json_t *args,
                           json_t **out, struct cloche_error *err);
/* Returns a stream into the sandbox, which the keeper counts as in use while held stays open. */
MUST_CHECK int keeper_fetch_stream(const struct target *target, const char *verb,
                                   const json_t *args, struct channel *held,
                                   struct cloche_error *err);
MUST_CHECK int keeper_borrow(const struct target *target, const json_t *args, struct loan *out,
                             struct cloche_error *err);
/* Describes a failure to send or receive. */
MUST_CHECK int keeper_lost(int code, struct cloche_error *err);

/* dial.c */
MUST_CHECK int keeper_dial(const struct target *target, const json_t *args, struct tunnel *out,
                           struct cloche_error *err);

/* programs.c: finds one of Cloche's own programs, installed or where it was built. */
MUST_CHECK int program_find(const char *name, char path[PATH_MAX]);
/* Describes a failure to start one. */
MUST_CHECK int program_failed(const char *path, int code, struct cloche_error *err);

/* command_stream.c */

/* Takes over a channel on which a command has been asked for. */
MUST_CHECK int command_stream_take(const struct target *target, struct channel *channel,
                                   struct stream **out, struct cloche_error *err);
MUST_CHECK int command_stream_attach(const struct target *target, const json_t *args,
                                     struct stream **out, struct cloche_error *err);

/* history.c: the commands that a sandbox's folder remembers. */

/* The sandbox's folder, or -1 if it has none, which reads as an empty one. */
int folder_open(const struct target *target);
/* By id, or "main" for the latest main process. It is known not to be running any more. */
MUST_CHECK int history_find(const struct target *target, const char *id, json_t **out,
                            struct cloche_error *err);
/* Running and finished, oldest first. */
MUST_CHECK int history_list(const struct target *target, json_t **out, struct cloche_error *err);
/* Ends the record of a command whose keeper did not live to. */
MUST_CHECK int history_mark_lost(json_t *command);

MUST_CHECK int log_stream_open(const struct target *target, const json_t *args, struct stream **out,
                               struct cloche_error *err);
MUST_CHECK int file_stream_open(const struct target *target, const char *verb, const json_t *args,
                                struct stream **out, struct cloche_error *err);

/* opensandbox.c */
int opensandbox_check(const struct provider *provider, const json_t *spec,
                      struct cloche_error *err);
/* What cloche-opensandbox needs, to be kept as the sandbox's secrets. */
json_t *opensandbox_terms(const char *id, const struct launch *launch);

/* shell.c */
int shell_check(const struct provider *provider, const json_t *spec, struct cloche_error *err);
void shell_probe(const struct target *target, const json_t *spec);

/* private.c */

/* For a fork: what is kept, and if args asks the CA. null if there is nothing. */
MUST_CHECK int private_read(const struct target *target, const json_t *args, json_t **out,
                            struct cloche_error *err);
/* Keeps what the spec in args names, and its more: {values, proxies}. */
MUST_CHECK int private_keep(const struct target *target, const json_t *args,
                            struct cloche_error *err);
