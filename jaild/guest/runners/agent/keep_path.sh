# Sourced by a login shell after its profiles, which may have replaced PATH. Puts the sandbox's folders back: behind any
# that a profile added, and ahead of the system's defaults.
if [ "${JAILD_PATH-}" ]; then
    __jaild_rest=$PATH: __jaild_added=
    while [ "$__jaild_rest" ]; do
        __jaild_folder=${__jaild_rest%%:*} __jaild_rest=${__jaild_rest#*:}
        case :$JAILD_PATH: in *:"$__jaild_folder":*) continue ;; esac
        case $__jaild_folder in
            /bin | /sbin | /usr/bin | /usr/sbin | /usr/games | /usr/local/bin | /usr/local/sbin | /usr/local/games)
                JAILD_PATH=$JAILD_PATH:$__jaild_folder ;;
            ?*) __jaild_added=$__jaild_added$__jaild_folder: ;;
        esac
    done
    PATH=$__jaild_added$JAILD_PATH
    unset JAILD_PATH __jaild_rest __jaild_added __jaild_folder
fi
[ "${PROMPT_COMMAND-}" != '. /jaild/agent/keep_path.sh' ] || unset PROMPT_COMMAND
[ "${ENV-}" != /jaild/agent/keep_path.sh ] || unset ENV
