/* cloche logs, metrics and events. */
#include <stdio.h>

#include "cli/cli.h"
#include "model/units.h"

static void print_entry(const struct cli *cli, const json_t *entry)
{
    (void)cli;
    auto_buffer struct buffer data = { 0 };
    BEST_EFFORT(get_bytes(entry, "data", &data));
    printf("%s %s ", get_text(entry, "time"), get_text(entry, "source"));
    fwrite(data.data, 1, data.size, stdout);
    if (data.size > 0 && data.data[data.size - 1] != '\n')
        putchar('\n');
}

VERB(verb_logs)
{
    bool raw = !cli->json && !get_flag(cli->local, "timestamps");
    if (cli_set_operand(cli, "sandbox", 0, err) < 0 ||
        option_store(cli->args, "raw", json_boolean(raw), err) < 0)
        return negative(err->code);
    return cli_print_stream(cli, "sandbox.logs", get_flag(cli->args, "follow"), print_entry, err);
}

static struct phrase size_of(const json_t *metrics, const char *key)
{
    return get_member(metrics, key) ? size_format((uint64_t)get_integer(metrics, key, 0))
                                    : (struct phrase){ "no limit" };
}

static void print_metrics(const struct cli *cli, const json_t *metrics)
{
    (void)cli;
    printf("cpu %.1f%% of %d (%s used), memory %s of %s, disk %s read %s written, network %s in %s "
           "out, processes %d, up %s\n",
           json_number_value(get_member(metrics, "cpu_percent")),
           (int)get_integer(metrics, "cpu_count", 0),
           duration_format(get_integer(metrics, "cpu_time_ms", 0)).text,
           size_of(metrics, "memory_used_bytes").text, size_of(metrics, "memory_limit_bytes").text,
           size_of(metrics, "disk_read_bytes").text, size_of(metrics, "disk_write_bytes").text,
           size_of(metrics, "network_received_bytes").text,
           size_of(metrics, "network_sent_bytes").text, (int)get_integer(metrics, "processes", 0),
           duration_format(get_integer(metrics, "uptime_ms", 0) / 1000 * 1000).text);
}

VERB(verb_metrics)
{
    int r = cli_set_operand(cli, "sandbox", 0, err);
    if (r < 0 || get_flag(cli->local, "follow"))
        return r < 0 ? r : cli_print_stream(cli, "sandbox.metrics", true, print_metrics, err);
    auto_json json_t *metrics = NULL;
    r = cli_call(cli, "sandbox.metrics", &metrics, err);
    if (r == 0 && cli->json)
        cli_print_json(metrics);
    else if (r == 0)
        print_metrics(cli, metrics);
    return r;
}

static void print_event(const struct cli *cli, const json_t *event)
{
    (void)cli;
    const char *name = get_text(event, "name");
    const char *reason = get_text(event, "reason");
    if (!get_flag(event, "ready"))
        printf("%s %s %s %s%s%s\n", get_text(event, "time"), get_text(event, "sandbox"),
               name ? name : "-", get_text(event, "state"), reason ? " " : "",
               reason ? reason : "");
}

VERB(verb_events)
{
    cli->lasting = true;
    int r = cli_set_operand(cli, "sandbox", 0, err);
    return r < 0 ? r : cli_print_stream(cli, "event.list", true, print_event, err);
}
