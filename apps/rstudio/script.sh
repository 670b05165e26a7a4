PATH=$PATH:/usr/lib/rstudio-server/bin
own=$NODEHOUSE_APP_TMP
mkdir "$own/data" "$own/database"
printf 'provider=sqlite\ndirectory=%s\n' "$own/database" >"$own/database.conf"
# The server starts R without the job's environment, so this brings it back.
{
    echo '#!/bin/bash'
    export -p
    printf 'exec %q --session-default-working-dir %q "$@"\n' "$(command -v rsession)" "$PWD"
} >"$own/rsession"
chmod 700 "$own/rsession"

# Only its owner can open the socket, so it needs no password.
exec rserver --server-daemonize=0 --server-user="$USER" --auth-none=1 --www-socket="$NODEHOUSE_APP_SOCKET" \
    --www-root-path="$NODEHOUSE_APP_BASE" --www-frame-origin=same --server-data-dir="$own/data" \
    --server-pid-file="$own/pid" --secure-cookie-key-file="$own/cookie-key" --database-config-file="$own/database.conf" \
    --rsession-which-r="$(command -v R)" --rsession-path="$own/rsession"
