# shellcheck shell=bash
# The bash side of a persistent shell. The comment in mod.rs has the whole picture.
#
# A command may have redefined any builtin, changed any option and removed any variable. So this calls
# builtins by `builtin`, starts no program, and keeps its own names behind a prefix.

readonly __unwedge_files=$1
shift
shopt -s expand_aliases

# Begins a record of a dump. What is printed next is the code that restores the item named $1.
__unwedge_item() {
  builtin printf '\0%s\0' "$1"
}

__unwedge_dump_variables() {
  builtin local __unwedge_name
  # This list also has the variables that are declared and not yet set. In older versions of bash, the
  # lines of a long value come out as names too. Such a name gets an empty record, which is skipped.
  builtin declare -p >|"$__unwedge_files/names"
  while builtin read -r __unwedge_name; do
    # A line is like `declare -x NAME="value"`.
    __unwedge_name=${__unwedge_name%%=*}
    __unwedge_name=${__unwedge_name##* }
    __unwedge_item "variable $__unwedge_name"
    builtin declare -p -- "$__unwedge_name"
  done <"$__unwedge_files/names"
}

__unwedge_dump_folders() {
  builtin local __unwedge_index
  __unwedge_item folder
  builtin printf '__unwedge_enter %q' "${__unwedge_lost_folder-$PWD}"
  __unwedge_item stack
  for ((__unwedge_index = ${#DIRSTACK[@]} - 1; __unwedge_index > 0; __unwedge_index--)); do
    builtin printf 'builtin pushd -n -- %q >/dev/null\n' "${DIRSTACK[__unwedge_index]}"
  done
}

# Writes the shell's state to the file named $1.
__unwedge_dump() {
  {
    __unwedge_dump_folders
    __unwedge_dump_variables
    __unwedge_item functions
    builtin declare -f
    __unwedge_item aliases
    builtin alias -p
    # `set -o posix` holds only for its command, and so must the options that it has changed.
    if [[ ! ${__unwedge_was_posix-} ]]; then
      __unwedge_item options
      builtin shopt -p
    fi
    __unwedge_item umask
    builtin umask -p
    __unwedge_item end
  } >|"$__unwedge_files/$1"
}

# Enters the shell's folder. In any other, the command could do harm, so it is then not run.
__unwedge_enter() {
  if ! builtin cd -- "$1" 2>/dev/null; then
    builtin printf 'The folder %s is gone, so the command was not run. The shell is now in %s.\n' "$1" "$PWD" >&2
    __unwedge_lost_folder=$1
  fi
}

# Runs once the state has been restored, right before the command.
__unwedge_begin() {
  __unwedge_dump before 2>/dev/null
  if [[ ${__unwedge_lost_folder-} ]]; then
    builtin unset -v __unwedge_lost_folder
    __unwedge_finish 1
  fi
  builtin trap '{ __unwedge_save; } 2>/dev/null' EXIT
}

# Dumps the state after the command, once.
__unwedge_save() {
  builtin set +euxv
  builtin trap - DEBUG ERR RETURN
  # A subshell that is killed just as it starts can still have the trap.
  if [[ ${BASHPID-$$} == "$$" && ! ${__unwedge_is_saved-} ]]; then
    __unwedge_is_saved=1
    # The EXIT trap runs on top of whatever function called `exit`, so that one is our caller. Its local
    # variables then look like global ones, and no dump is better than a wrong one.
    if [[ ${FUNCNAME[1]-} && ${FUNCNAME[1]} != __unwedge_finish ]]; then
      builtin return
    fi
    if [[ -o posix ]]; then
      __unwedge_was_posix=1
      builtin set +o posix
    fi
    __unwedge_dump after
  fi
}

# Exits with the status $1. It does not rely on the trap, which the command may have replaced.
__unwedge_finish() {
  __unwedge_save 2>/dev/null
  builtin exit "$1"
}
