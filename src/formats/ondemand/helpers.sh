#!/bin/bash
# The functions that the scripts of a Batch Connect app may call. The defaults are filled in for each app.

source_helpers() {
    random_number() { shuf -n 1 -i "$1-$2"; }

    # [HOST:]PORT
    port_used() {
        local at=localhost
        [[ $1 == *:* ]] && at=${1%:*}
        timeout 2 bash -c ": </dev/tcp/\$0/\$1" "${at:-localhost}" "${1##*:}" 2>/dev/null || return 1
    }

    # [HOST] [LOWEST] [HIGHEST]
    find_port() {
        local candidate
        for candidate in $(shuf -n 1000 -i "${2:-MIN_PORT}-${3:-MAX_PORT}"); do
            # The near end of a connection does not answer, and cannot be bound either.
            grep -qs ": [0-9A-F]*:$(printf %04X "$candidate") " /proc/net/tcp{,6} && continue
            port_used "${1:-localhost}:$candidate" || { echo "$candidate"; return; }
        done
        echo "No port from ${2:-MIN_PORT} to ${3:-MAX_PORT} is free." >&2
        return 1
    }

    # [HOST:]PORT [SECONDS]
    wait_until_port_used() {
        local end=$((SECONDS + ${2:-30}))
        until port_used "$1"; do
            ((SECONDS <= end)) || return 1
            # An app that has died will never listen.
            [[ -z ${SCRIPT_PID:-} ]] || kill -0 "$SCRIPT_PID" 2>/dev/null || wait "$SCRIPT_PID" || return 1
            sleep 0.1
        done
    }

    # [LENGTH]
    create_passwd() {
        local letters
        letters=$(head -c $((${1:-PASSWORD_SIZE} * 3 + 300)) /dev/urandom | base64 -w 0)
        letters=${letters//[^[:alnum:]]/}
        printf %s "${letters:0:${1:-PASSWORD_SIZE}}"
    }

    export -f random_number port_used find_port wait_until_port_used create_passwd
}
export -f source_helpers
source_helpers
