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

enum { MAX_OPTION_GROUPS = 5, ANY_NUMBER = 1 << 30 };

struct verb {
    const char *name;
    const char *operands;
    const char *summary;
    const char *example;
    /* Returns the exit status, or a negative errno. */
    int (*run)(struct cli *cli, struct cloche_error *err);
    int min_operands;
    int max_operands;
    /* Flags end at the first operand, since what follows belongs to a command. */
    bool takes_command;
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
    struct call call;
    char caller[32];
};

/* verbs.c: ends with an empty verb. */
extern const struct verb verbs[];

/* options.c */

MUST_CHECK int options_parse(struct cli *cli, int count, char **words, struct cloche_error *err);
/* Rewrites an operation's complaint about an argument to name the flag that set it. */
void options_name_flag(const struct cli *cli, struct cloche_error *err);

/* values.c: the ways that options are applied. */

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
OPTION_SETTER(set_network_option);
OPTION_SETTER(add_variable);
OPTION_SETTER(add_env_file);
OPTION_SETTER(add_ulimit);
OPTION_SETTER(add_mount);

/* help.c */

void help_overview(void);
void help_verb(const struct verb *verb);
/* Of two guesses at what word was meant to be, the better; NULL stands for none that is near. */
const char *help_nearer(const char *word, const char *best, const char *candidate);

/* session.c */

/* These open CLOCHE_HOME at their first use. */
MUST_CHECK int cli_call(struct cli *cli, const char *operation, json_t **out,
                        struct cloche_error *err);
MUST_CHECK int cli_open(struct cli *cli, const char *operation, bool collect, struct stream **out,
                        struct cloche_error *err);
/* Cloche's own words: one line on stderr. */
void cli_say(const char *format, ...) PRINTF_LIKE(1, 2);
void cli_print_json(const json_t *value);
/* Sets key to the operands from first on, if there are any. */
MUST_CHECK int cli_set_words(struct cli *cli, const char *key, int first, struct cloche_error *err);

/* foreground.c: runs an operation that streams a command, as if the command were this process. */
MUST_CHECK int foreground_run(struct cli *cli, const char *operation, struct cloche_error *err);

/* terminal.c */

/* Sets rows and columns in args, if this process has a terminal. */
bool terminal_measure(json_t *args);
/* Puts the terminal on stdin, if there is one, in raw mode until terminal_restore(). */
struct terminal;
struct terminal *terminal_make_raw(void);
void terminal_restore(struct terminal *terminal);

int verb_run(struct cli *cli, struct cloche_error *err);
int verb_doctor(struct cli *cli, struct cloche_error *err);
int verb_gc(struct cli *cli, struct cloche_error *err);
