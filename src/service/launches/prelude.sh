#!/bin/bash
# Makes a private place for an app, and writes down for the portal where the app will listen.
refuse() { echo "$*" >&2; exit 1; }
export NODEHOUSE_APP_DIR=$HOME/${launch_folder:?} NODEHOUSE_APP_TMP NODEHOUSE_APP_SOCKET NODEHOUSE_APP_PORT NODEHOUSE_APP_SECRET
(umask 077 && mkdir -p "$NODEHOUSE_APP_DIR") || refuse "An app needs a home folder that can be written to on $HOSTNAME."
# A socket needs a short path, on the node's own disk.
NODEHOUSE_APP_TMP=$(mktemp -d /tmp/nodehouse-app.XXXXXXXX || mktemp -d) || refuse "No temporary folder can be made on $HOSTNAME."
trap 'rm -rf "$NODEHOUSE_APP_TMP" "$NODEHOUSE_APP_DIR"/{place,relay.json}; rmdir "$NODEHOUSE_APP_DIR" 2>/dev/null' EXIT
# The app gets the signal too, and is waited for.
trap : TERM

NODEHOUSE_APP_SOCKET=$NODEHOUSE_APP_TMP/socket
NODEHOUSE_APP_SECRET=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
while NODEHOUSE_APP_PORT=$((12000 + RANDOM % 8000)); do
    grep -qs ":$(printf %04X "$NODEHOUSE_APP_PORT") " /proc/net/tcp /proc/net/tcp6 || break
done
if [[ ${needs_relay:-} ]]; then
    "$NODEHOUSE_APP_DIR/nodehouse" --version >/dev/null ||
        refuse "The portal's relay cannot run on $HOSTNAME. It needs the login node's home folder and kind of processor."
    "$NODEHOUSE_APP_DIR/nodehouse" relay "$NODEHOUSE_APP_DIR" &
fi
(umask 077 && printf '%s\n' "pid: $$" "socket: $NODEHOUSE_APP_SOCKET" "port: $NODEHOUSE_APP_PORT" "secret: $NODEHOUSE_APP_SECRET" \
    >"$NODEHOUSE_APP_DIR/place") || refuse "An app needs room in your home folder."
