# frozen_string_literal: true

# Renders the ERB and YAML of Batch Connect apps, as the account that runs it.
# The request is the JSON after __END__, and the answer is JSON on standard output.

%w[date digest erb etc fileutils json pathname securerandom shellwords time yaml].each { |name| require name }
{ CGI: 'cgi', Open3: 'open3', OpenStruct: 'ostruct', Socket: 'socket', Tempfile: 'tempfile', Base64: 'base64' }
  .merge(Set: 'set', URI: 'uri').each { |name, library| autoload(name, library) }

# What apps commonly use of Rails.
class Object
  def blank?() respond_to?(:empty?) ? empty? : !self end
  def present?() !blank? end
  def presence() present? ? self : nil end
  def in?(others) others.include?(self) end
  def try(name, *args, &block) !nil? && respond_to?(name) ? public_send(name, *args, &block) : nil end
end

class String
  def blank?() match?(/\A[[:space:]]*\z/) end
  def squish() split.join(' ') end
  def titleize() tr('_-', ' ').split.map(&:capitalize).join(' ') end
  def html_safe() self end
  def humanize() tr('_', ' ').capitalize end
  def parameterize(separator: '-') downcase.scan(/[a-z0-9_-]+/).join(separator) end
  def truncate(most) size > most ? "#{self[0, most - 3]}..." : self end
end

module OodSupport
  class Group
    attr_reader :name, :id
    alias gid id
    alias to_s name

    def initialize(group = ::Process.gid)
      entry = group.is_a?(Integer) ? Etc.getgrgid(group) : Etc.getgrnam(group.to_s)
      @name, @id = entry.name, entry.gid
    rescue ArgumentError
      raise unless group.is_a?(Integer)

      @name, @id = group.to_s, group
    end

    def ==(other) name == other.to_s end
  end

  class User
    attr_reader :name, :id, :dir, :shell, :gecos, :gid
    alias uid id
    alias home dir
    alias to_s name

    def initialize(user = ::Process.uid)
      entry = user.is_a?(Integer) ? Etc.getpwuid(user) : Etc.getpwnam(user.to_s)
      @name, @id, @dir, @shell, @gecos, @gid = entry.to_h.values_at(:name, :uid, :dir, :shell, :gecos, :gid)
    end

    def group() Group.new(gid) end
    def groups() IO.popen(['id', '-G', name], &:read).split.map { |id| Group.new(id.to_i) } end
    def group_names() groups.map(&:name) end
    def in_group?(name) group_names.include?(name.to_s) end
    alias primary_group group
    def primary_group_name() group.name end
  end

  module Process
    def self.user() User.new end
    def self.group() Group.new end
    def self.groups() [::Process.gid, *::Process.groups].uniq.map { |id| Group.new(id) } end
  end
end

CurrentUser = OodSupport::User.new

# Its values are its methods. ERB that runs in it sees no variable of this file.
class Scope
  def initialize(values, is_lenient = false)
    @values, @is_lenient = values, is_lenient
    values.each { |name, value| define_singleton_method(name) { value } }
  end

  def method_missing(name, *args)
    raise NameError, "#{name} is not known here" unless @is_lenient && args.empty?
  end

  def respond_to_missing?(*) false end
  def to_h() @values.transform_keys(&:to_sym) end
  def [](name) @values[name.to_s] end
  def erb_binding() binding end
end

module Nodehouse
  REQUEST = JSON.parse(DATA.read)
  SITE = REQUEST['site']
  MAX_APPS = 500
  UNUSED = ['form.js', 'local/*.js', 'info.*.erb', 'completed.*.erb'].freeze

  class Mistake < StandardError
    def initialize(file, line, message)
      super(message)
      @place = { file: file.to_s, line: line }
    end

    def to_h() @place.merge(message: message.scrub[0, 1000]) end
  end

  class << self
    # Only administrators may be able to change what runs as everybody who opens it.
    def trusted(path)
      owns = ->(id, table) { id.zero? || SITE['owners'].include?((Etc.send(table, id).name rescue id.to_s)) }
      [path.expand_path, path.realpath].flat_map { |it| it.ascend.to_a }.uniq.each do |part|
        stat = part.stat
        is_shared = stat.mode & 0o002 != 0 || (stat.mode & 0o020 != 0 && !owns.(stat.gid, :getgrgid))
        why = 'belongs to an account that is not root or among ondemand.owners' unless owns.(stat.uid, :getpwuid)
        why ||= 'can be changed by people who are not among ondemand.owners' if is_shared && !(stat.directory? && stat.sticky?)
        raise Mistake.new(path, nil, "It is not used, because #{part} #{why}.") if why
      end
      path
    end

    def about(path)
      yield
    rescue Mistake
      raise
    rescue Psych::SyntaxError => e
      rendered = path.extname == '.erb' ? ' The line is that of the rendered text.' : ''
      raise Mistake.new(path, e.line, "This is not YAML: #{[e.problem, e.context].compact.join(' ')}.#{rendered}")
    rescue StandardError, ScriptError, SystemExit => e
      line = [e.message, *e.backtrace].join("\n").scrub[/^#{Regexp.escape(path.to_s)}:(\d+)/, 1]
      raise Mistake.new(path, line&.to_i, "#{e.message.scrub.lines.first.to_s.strip.sub(/\A\S+:\d+: /, '').sub('Scope::', '')}.")
    end

    def text(path, scope)
      about(path) do
        source = trusted(path).read(mode: 'r:BOM|UTF-8').scrub.gsub("\r\n", "\n")
        next source unless path.extname == '.erb'

        ERB.new(source, trim_mode: '-').tap { |erb| erb.filename = path.to_s }.result(scope.erb_binding)
      end
    end

    def yaml(path, scope = Scope.new({}))
      return {} unless path

      about(path) do
        read = YAML.safe_load(text(path, scope), aliases: true, permitted_classes: [Symbol, Date]) || {}
        raise 'It should hold names with values, and not a list or plain text' unless read.is_a?(Hash)

        JSON.parse(JSON.generate(read))
      end
    end

    def merged(one, other)
      one.merge(other) { |_, old, new| old.is_a?(Hash) && new.is_a?(Hash) ? merged(old, new) : new }
    end

    def first(folder, *names) names.map { |name| folder.join(name) }.find(&:file?) end
    def settings(pattern) SITE['config_folder'] ? Pathname(SITE['config_folder']).glob(pattern).sort : [] end
    def manifest(root) yaml(first(root, 'manifest.yml')) end

    def variants(root)
      folder = [*settings("apps/#{root.basename}"), root.join('local')].find(&:directory?)
      files = folder ? folder.glob('*.yml{,.erb}').sort : []
      files.select(&:readable?).to_h { |file| [file.basename.to_s.sub(/\.yml(\.erb)?\z/, ''), file] }.tap do |readable|
        readable[''] = nil if files.empty?
      end
    end

    def form_of(root, variant)
      base = first(root, 'form.yml.erb', 'form.yml')
      local = variants(root).fetch(variant) { raise Mistake.new(root, nil, "It no longer has #{variant}.") }
      raise Mistake.new(root.join('form.yml'), nil, 'It is missing.') unless base || local

      scope = Scope.new('root' => root, 'manifest' => Scope.new(manifest(root), true), 'token' => token(root, variant))
      [merged(yaml(base, scope), yaml(local, scope)), local || base]
    end

    def token(root, variant) ['sys', root.basename, variant.presence].compact.join('/') end

    # A sub-app names its own files from its own folder.
    def named(root, form, source, key, *usual)
      return first(root, *usual) unless form[key]

      first(source.dirname, form[key]) || first(root, form[key]) || raise(Mistake.new(source, nil, "#{form[key]} is missing."))
    end

    def entry(root, variant, form)
      about = manifest(root)
      usual = [about['name'] || root.basename.to_s.titleize, variant.presence&.titleize].compact.join(': ')
      { folder: root.to_s, variant: variant, title: (form['title'] || usual).to_s,
        description: (form['description'] || about['description']).to_s,
        category: (about['subcategory'].presence || about['category']).to_s }
    end

    def list
      mistakes = []
      noting = lambda do |path, &block|
        about(path, &block)
      rescue Mistake => e
        mistakes << e.to_h
        []
      end
      roots = REQUEST['folder'] ? [Pathname(REQUEST['folder'])] : SITE['app_folders'].map { |it| Pathname(it) }
      roots = roots.flat_map { |it| noting.(it) { it.join('manifest.yml').file? ? [it] : it.children.sort } }
      apps = roots.select { |root| root.join('manifest.yml').readable? }.first(MAX_APPS).flat_map do |root|
        noting.(root) do
          next [] unless manifest(root)['role'] == 'batch_connect'

          variants(root).keys.flat_map do |variant|
            noting.(root) { [entry(root, variant, variant.empty? ? {} : form_of(root, variant)[0])] }
          end
        end
      end
      { apps: apps, mistakes: mistakes }
    end

    def form(root = Pathname(REQUEST['folder']), variant = REQUEST['variant'])
      form, source = form_of(root, variant)
      globals = settings('ondemand.d/*.y{,a}ml{,.erb}').select(&:readable?).map { |it| yaml(it)['global_bc_form_items'] }
      view = named(root, form, source, 'view', 'view.html.erb')
      submit = named(root, form, source, 'submit', 'submit.yml.erb', 'submit.yml')
      { entry: entry(root, variant, form), file: source.to_s, written: form, globals: globals.compact.reduce({}, :merge),
        groups: OodSupport::Process.groups.map(&:name), unused: UNUSED.flat_map { |it| root.glob(it) }.map(&:to_s),
        has_password: view&.binread.to_s.match?(/<%[^%]*(passw|token)/i) || submit&.binread.to_s.match?(/template:\W*vnc/) }
    end

    def copy(from, to, scope)
      trusted(from).each_child do |source|
        target = to.join(source.basename)
        if source.extname == '.erb' && source.file?
          target.sub_ext('').write(text(source, scope), perm: source.stat.mode & 0o777 | 0o600)
        elsif source.symlink?
          target.make_symlink(source.readlink)
        elsif source.directory?
          copy(source, target.tap(&:mkpath), scope)
        elsif !source.sub_ext("#{source.extname}.erb").file?
          FileUtils.install(trusted(source), target, mode: source.stat.mode & 0o777 | 0o600)
        end
      end
    end

    def stage(root = Pathname(REQUEST['folder']), variant = REQUEST['variant'], values = REQUEST['values'])
      form, source = form_of(root, variant)
      id = SecureRandom.uuid
      data = Pathname(REQUEST['into'] || File.join(Dir.home, 'ondemand/data/sys/dashboard'))
      staged = data.join('batch_connect', token(root, variant), 'output', id)
      file = named(root, form, source, 'submit', 'submit.yml.erb', 'submit.yml')
      about(staged) { staged.tap(&:mkpath).chmod(0o700) }
      submit = yaml(file, Scope.new(values.merge('staged_root' => staged), true))
      cluster = (submit['cluster'] || values['cluster']).to_s
      session = { 'id' => id, 'staged_root' => staged, 'token' => token(root, variant), 'cluster_id' => cluster,
                  'title' => entry(root, variant, form)[:title], 'user_context' => values }
      scope = Scope.new('context' => Scope.new(values), 'session' => Scope.new(session))
      view = named(root, form, source, 'view', 'view.html.erb')
      about(root.join('template')) { copy(root.join('template'), staged, scope) if root.join('template').directory? }
      about(staged) do
        staged.join('user_defined_context.json').write(JSON.pretty_generate(values))
        staged.join('.view').make_symlink(view.expand_path) if view
      end
      defaults = settings('clusters.d/*.yml').find { |it| it.basename('.yml').to_s == cluster }
      { folder: staged.to_s, file: (file || source).to_s, submit: submit, cluster: cluster,
        defaults: yaml(defaults).dig('v2', 'batch_connect') }
    rescue Mistake
      FileUtils.rm_rf(staged) if staged
      raise
    end

    def view(link = Pathname(REQUEST['folder']).join('.view'))
      raise Mistake.new('view.html.erb', nil, 'The app has none, so there is nothing to open.') unless link.symlink?

      values = REQUEST['values'].transform_values { |it| it.match?(/\A[1-9]\d{0,8}\z/) ? it.to_i : it }
      text(link.readlink, Scope.new(values, true))
    end

    def answer
      Pathname(SITE['prelude']).then { |it| about(it) { load(trusted(it).to_s) } } if SITE['prelude']
      { Ok: about(Pathname(REQUEST['folder'].to_s)) { public_send(REQUEST['action']) } }
    rescue Mistake => e
      { Err: e.to_h }
    end
  end
end

# What an app prints must not get into the answer.
output = $stdout.dup
$stdout.reopen($stderr)
output.write(JSON.generate(Nodehouse.answer))
