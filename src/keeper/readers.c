/* Giving a command's output and result to the clients that want them. None can block another. */
#include <inttypes.h>

#include "keeper/command.h"

void readers_announce(struct command *command, const struct cloche_error *error)
{
    struct client *client = NULL;
    LIST_FOREACH(client, &command->keeper->clients, link) {
        if (client->command != command || client->role != CLIENT_STARTING)
            continue;
        if (error) {
            client_refuse(client, error);
        } else if (client != command->foreground) {
            client_reply(client, command->info);
        } else {
            BEST_EFFORT(rpc_send_json(&client->channel, RPC_ITEM, command->info));
            client->role = CLIENT_READING;
            client_rewatch(client);
        }
    }
}

void reader_feed(struct client *client)
{
    const struct command *command = client->command;
    struct chunk chunk;
    while (!channel_is_backlogged(&client->channel) &&
           output_from(&command->output, client->offset, &chunk)) {
        BEST_EFFORT(rpc_send_chunk(&client->channel, &chunk));
        client->offset += chunk.size;
    }
    /* The result of a run waits until nothing in the sandbox can touch a bind mount any more. */
    bool held_back =
        command == command->keeper->only_command && state_is_live(command->keeper->state);
    uint64_t start = output_start(&command->output);
    if (client->offset < start) {
        struct cloche_error error;
        error_say(&error, -ERANGE,
                  "the output at offset %" PRIu64
                  " is no longer kept; it goes on at offset %" PRIu64,
                  client->offset, start);
        client_refuse(client, &error);
    } else if (command->finished && client->offset >= command->output.end && !held_back) {
        client_reply(client, command->info);
    } else {
        client_rewatch(client);
    }
}

void readers_feed(struct command *command)
{
    struct client *client = NULL;
    LIST_FOREACH(client, &command->keeper->clients, link) {
        if (client->command == command && client->role == CLIENT_READING)
            reader_feed(client);
        else if (client->command == command && client->role == CLIENT_AWAITING && command->finished)
            client_reply(client, command->info);
    }
}

void reader_forget(struct client *client)
{
    struct command *command = take_ptr(&client->command);
    if (!command)
        return;
    if (command->foreground == client) {
        command->foreground = NULL;
        if (!command->resumable)
            command_kill(command);
    }
    command_rewatch(command);
}

void commands_release_result(struct keeper *keeper)
{
    if (!keeper->only_command)
        return;
    json_object_set(keeper->only_command->info, "status", keeper->status);
    readers_feed(keeper->only_command);
}
