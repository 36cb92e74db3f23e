/* The cloche command: a door that turns words into operations, and their results into text. */
#pragma once

#include "ops/ops.h"

struct cli;

struct option {
    const char *name;
    char letter;
    const char *value; /* what the help calls its value; NULL if it takes none */
    const char *key;   /* the argument that it sets */
    int (*apply)(struct cli *cli, const struct option *option, const char *value,
                 struct cloche_error *err);
    const char *help;
};

enum { MAX_OPTION_GROUPS = 8, ANY_NUMBER = 1 << 30 };

struct verb {
    const char *name; /* may be several words */
    const char *operands;
    const char *summary;
    const char *example;
    /* Returns the exit status, or a negative errno. */
    int (*run)(struct cli *cli, struct cloche_error *err);
    int min_operands;
    int max_operands;
    /* Flags end at the first operand, since what follows belongs to a command. */
    bool takes_command;
    const char *operation;                          /* for verbs that share their run */
    const struct option *groups[MAX_OPTION_GROUPS]; /* each ends with an empty option */
};

struct cli {
    const struct verb *verb;
    json_t *args;  /* for the operation */
    json_t *local; /* what flags say to the command line itself */
    char **operands;
    int operand_count;
    bool json;
    bool help;
    bool lasting; /* it makes many calls, and so must reap */
    struct call call;
    char caller[32];
    int progress_lines; /* that are on the terminal */
};

/* verbs.c: ends with an empty verb. */
extern const struct verb verbs[];
/* computer_verbs.c: likewise. */
extern const struct verb computer_verbs[];
/* The table in which to look for a verb that starts so. */
const struct verb *verbs_starting(const char *words);
/* How many of words the verb's name starts with. *length is that of those in the name. */
int verb_shared_words(const struct verb *verb, int count, char **words, size_t *length);

/* options.c */

struct option_place {
    size_t group;
    size_t index;
};
/* Steps through the options of a verb, starting from a zeroed place. */
const struct option *options_next(const struct verb *verb, struct option_place *place);
MUST_CHECK int options_parse(struct cli *cli, int count, char **words, struct cloche_error *err);
/* Rewrites an operation's complaint about an argument to name the flag that set it. */
void options_name_flag(const struct cli *cli, struct cloche_error *err);

/* values.c: the ways that options are applied. */

MUST_CHECK int option_store(json_t *object, const char *key, json_t *value,
                            struct cloche_error *err);
/* Says that value is not understood, and to give what. */
MUST_CHECK int option_refuse(int code, const char *value, const char *what,
                             struct cloche_error *err);

#define OPTION_SETTER(name)                                                   \
    int name(struct cli *cli, const struct option *option, const char *value, \
             struct cloche_error *err)
OPTION_SETTER(set_flag_option);
OPTION_SETTER(set_local_flag);
OPTION_SETTER(set_text_option);
OPTION_SETTER(set_count_option);
OPTION_SETTER(set_decimal_option);
OPTION_SETTER(set_bytes_option);
OPTION_SETTER(set_mebibytes_option);
OPTION_SETTER(set_duration_option);
OPTION_SETTER(add_variable);
OPTION_SETTER(add_env_file);
OPTION_SETTER(add_ulimit);
OPTION_SETTER(add_word);
OPTION_SETTER(add_words); /* with commas between */

/* mount_values.c */
OPTION_SETTER(add_mount);
OPTION_SETTER(add_tmpfs);

/* network_values.c */
OPTION_SETTER(set_network_option);
OPTION_SETTER(add_rule_option);
OPTION_SETTER(add_rule_change);
OPTION_SETTER(add_no_proxy);
OPTION_SETTER(add_port);
OPTION_SETTER(add_secret);
OPTION_SETTER(set_secret_places);
OPTION_SETTER(add_secret_header);
OPTION_SETTER(set_secret_source);
OPTION_SETTER(drop_secret);
OPTION_SETTER(add_injection);
OPTION_SETTER(drop_injections);
/* Gives each secret that has no value that of the caller's variable. */
MUST_CHECK int cli_read_secrets(struct cli *cli, struct cloche_error *err);

/* sandbox_values.c */
OPTION_SETTER(add_label);
OPTION_SETTER(drop_label);
OPTION_SETTER(add_choice);
OPTION_SETTER(add_script);
OPTION_SETTER(set_json_option);
OPTION_SETTER(set_json_file);
OPTION_SETTER(set_opensandbox_domain);
OPTION_SETTER(set_opensandbox_key);
OPTION_SETTER(set_spec_file);
OPTION_SETTER(set_replace);
OPTION_SETTER(set_entrypoint);
OPTION_SETTER(set_time_option);
OPTION_SETTER(set_mode_option);
OPTION_SETTER(set_range);

/* help.c */

/* Lists the verbs, or those of a family such as "fs". */
void help_overview(const char *family);
void help_verb(const struct verb *verb);
struct usage {
    char text[80];
};
/* Such as "-m, --memory SIZE", or "    --cpus N". */
struct usage help_usage(const struct option *option);
/* Of two guesses at what word was meant to be, the better; NULL stands for none that is near. */
const char *help_nearer(const char *word, const char *best, const char *candidate);

/* completion.c: prints what the last of words could become, a line each, with a tab before what
 * that means. */
void completion_offer(struct cli *cli, int count, char **words);

/* session.c */

MUST_CHECK int cli_connect(struct cli *cli, struct cloche_error *err);
/* These open CLOCHE_HOME at their first use. */
MUST_CHECK int cli_call(struct cli *cli, const char *operation, json_t **out,
                        struct cloche_error *err);
/* With --json it also prints them. */
MUST_CHECK int cli_list(struct cli *cli, const char *operation, json_t **items,
                        struct cloche_error *err);
MUST_CHECK int cli_open(struct cli *cli, const char *operation, bool collect, struct stream **out,
                        struct cloche_error *err);
/* Cloche's own words: one line on stderr. */
void cli_say(const char *format, ...) PRINTF_LIKE(1, 2);
void cli_print_json(const json_t *value);
/* Prints a string from a sandbox, escaped unless it is going to a pipe and exact is set. */
void cli_print_bytes(const json_t *object, const char *key, bool exact);
void cli_say_warnings(const struct cli *cli, const json_t *result);
/* Prints each event of a stream. With --json, items form an array, or if endless a line each. */
MUST_CHECK int cli_print_stream(struct cli *cli, const char *operation, bool endless,
                                void (*print)(const struct cli *cli, const json_t *item),
                                struct cloche_error *err);
/* Sets key to an operand. */
MUST_CHECK int cli_set_operand(struct cli *cli, const char *key, int index,
                               struct cloche_error *err);
/* Sets key to the operands from first on, if there are any. */
MUST_CHECK int cli_set_words(struct cli *cli, const char *key, int first, struct cloche_error *err);

/* foreground.c: runs an operation that streams a command, as if the command were this process. */
MUST_CHECK int foreground_run(struct cli *cli, const char *operation, struct cloche_error *err);

/* progress.c: context is the struct cli. */
void progress_draw(void *context, const json_t *progress);

/* terminal.c */

/* Sets rows and columns in args, if this process has a terminal. */
bool terminal_measure(json_t *args);
/* Puts the terminal on stdin, if there is one, in raw mode until terminal_restore(). */
struct terminal;
struct terminal *terminal_make_raw(void);
void terminal_restore(struct terminal *terminal);

#define VERB(name) int name(struct cli *cli, struct cloche_error *err)
/* create.c */
/* False if the flags so far choose the shell provider, whose operands are all the command. */
bool cli_takes_image(const struct cli *cli);
VERB(verb_run);
VERB(verb_create);
/* sandboxes.c */
VERB(verb_change);
VERB(verb_ls);
VERB(verb_inspect);
VERB(verb_update);
VERB(verb_ping);
VERB(verb_url);
/* commands.c */
/* With no script, the shell reads stdin, on a terminal if there is one. */
MUST_CHECK int cli_default_to_shell(struct cli *cli, struct cloche_error *err);
VERB(verb_exec);
VERB(verb_shell);
VERB(verb_ps);
VERB(verb_attach);
VERB(verb_signal);
/* code.c */
VERB(verb_code);
VERB(verb_context);
OPTION_SETTER(set_images_option);
/* observe.c */
VERB(verb_logs);
VERB(verb_metrics);
VERB(verb_events);
/* files.c */
MUST_CHECK int cli_upload_stdin(struct cli *cli, const char *operation, struct cloche_error *err);
VERB(verb_cp);
VERB(verb_fs_read);
VERB(verb_fs_write);
VERB(verb_fs_ls);
VERB(verb_fs_find);
VERB(verb_fs_watch);
VERB(verb_fs_each);
/* storage.c */
/* Calls the verb's operation with each operand as key, and prints each result's member shown. */
MUST_CHECK int cli_discard(struct cli *cli, const char *key, const char *shown,
                           struct cloche_error *err);
/* Lists what the verb's operation gives, by name. print adds the columns of heading. */
MUST_CHECK int cli_catalog(struct cli *cli, const char *heading,
                           void (*print)(const struct cli *cli, const json_t *item),
                           struct cloche_error *err);
VERB(verb_make);
VERB(verb_import);
VERB(verb_export);
VERB(verb_catalog);
VERB(verb_describe);
VERB(verb_discard);
VERB(verb_prune);
VERB(verb_snapshot_create);
VERB(verb_rollback);
VERB(verb_fork);
/* templates.c */
VERB(verb_template_build);
VERB(verb_template_logs);
VERB(verb_template_upload);
VERB(verb_template_tag);
VERB(verb_template_ls);
/* review.c */
VERB(verb_diff);
VERB(verb_apply);
/* mock.c */
VERB(verb_mock_calls);
VERB(verb_mock_script);
VERB(verb_mock_simulate);
/* system.c */
VERB(verb_node_list);
VERB(verb_node_change);
VERB(verb_store_move);
VERB(verb_doctor);
VERB(verb_gc);
VERB(verb_providers);
VERB(verb_vm_setup);
/* completion.c */
VERB(verb_completion);
/* serving.c */
VERB(verb_serve);
VERB(verb_mcp);
/* secrets.c */
OPTION_SETTER(set_value_variable);
VERB(verb_secret_store);
/* tenancy.c */
VERB(verb_issue);
VERB(verb_roll);
VERB(verb_revoke);
VERB(verb_quota);
/* computers.c */
/* Each of the first operands sets the argument of its name. */
MUST_CHECK int cli_take_operands(struct cli *cli, int count, struct cloche_error *err);
/* Escaped for a terminal, and otherwise as it is. */
void cli_print_text(const char *text, bool as_line);
OPTION_SETTER(clear_flag_option);
OPTION_SETTER(set_local_text);
OPTION_SETTER(set_pixels_option);
VERB(verb_computer);
VERB(verb_computer_each);
VERB(verb_computer_observe);
VERB(verb_computer_read);
VERB(verb_computer_write);
VERB(verb_computer_exec);
VERB(verb_computer_shell);
/* turns.c */
OPTION_SETTER(add_typed_secret);
VERB(verb_computer_turn);
VERB(verb_computer_author);
VERB(verb_computer_events);
