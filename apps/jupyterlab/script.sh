{% if software %}
# JupyterLab itself may be the site's, but its kernel is the chosen Python.
python=$(command -v python3)
if "$python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("ipykernel"))'; then
    export JUPYTER_PATH=$NODEHOUSE_APP_TMP/share/jupyter${JUPYTER_PATH:+:$JUPYTER_PATH}
    "$python" -m ipykernel install --prefix "$NODEHOUSE_APP_TMP" --name python3 --display-name "Python ($python)"
elif [[ ${VIRTUAL_ENV:-}${CONDA_PREFIX:-} ]]; then
    echo "The chosen environment has no kernel for notebooks. Install one: $python -m pip install ipykernel" >&2
    exit 1
fi
{% endif %}
JUPYTER_TOKEN=$NODEHOUSE_APP_SECRET exec jupyter-lab --no-browser --allow-root --sock="$NODEHOUSE_APP_SOCKET" \
    --ServerApp.base_url="$NODEHOUSE_APP_BASE" --ServerApp.allow_remote_access=True --ServerApp.trust_xheaders=True
