# Only its owner can open the socket, so it needs no password.
exec code-server --config "$NODEHOUSE_APP_TMP/config.yaml" --auth none --socket "$NODEHOUSE_APP_SOCKET" --socket-mode 600 \
    --session-socket "$NODEHOUSE_APP_TMP/session" --disable-telemetry --disable-update-check --disable-proxy .
