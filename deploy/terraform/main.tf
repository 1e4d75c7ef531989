# The function, and what it needs in order to run.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.46"
    }
  }
}

data "aws_partition" "this" {}

data "aws_caller_identity" "this" {}

data "aws_region" "this" {
  region = var.region
}

locals {
  region = data.aws_region.this.region

  # Rules and roles add up to 20 characters to the name, and may have 64. The hash keeps long names apart.
  long_name = "node-drainer-${replace(var.cluster_name, ".", "-")}"
  name = coalesce(
    var.name,
    length(local.long_name) <= 44 ? local.long_name : "${substr(local.long_name, 0, 35)}-${substr(sha256(var.cluster_name), 0, 8)}",
  )

  queue_arn = var.queue == null ? "" : var.queue.arn
  # Lambda deletes what it reads, so a dry run would take messages from the drainer that it shadows.
  reads_queue = var.queue != null && !var.dry_run
  in_vpc      = length(var.subnet_ids) > 0
  folder      = trim(var.release_prefix, "/")

  # Keys and constants come from the first, since a plan must know them even when it does not know the names yet.
  unfilled = jsondecode(file("${path.module}/stack.json"))
  stack = jsondecode(templatefile("${path.module}/stack.json", {
    Partition                = data.aws_partition.this.partition
    Region                   = local.region
    AccountId                = data.aws_caller_identity.this.account_id
    StackName                = local.name
    Function                 = local.name
    ClusterName              = var.cluster_name
    QueueArn                 = local.queue_arn
    LogGroupArn              = "${aws_cloudwatch_log_group.this.arn}:*"
    DeadLetterQueueArn       = aws_sqs_queue.dead_letters.arn
    DeadLetterQueueQueueName = aws_sqs_queue.dead_letters.name
  }))
}

resource "aws_lambda_function" "this" {
  region                         = var.region
  function_name                  = local.name
  description                    = "Drains the nodes of ${var.cluster_name} before AWS takes their instances away"
  s3_bucket                      = var.release_bucket
  s3_key                         = trimprefix("${local.folder}/function.zip", "/")
  handler                        = local.unfilled.function.Handler
  runtime                        = local.unfilled.function.Runtime
  architectures                  = local.unfilled.function.Architectures
  memory_size                    = local.unfilled.function.MemorySize
  timeout                        = local.unfilled.function.Timeout
  layers                         = [aws_lambda_layer_version.dependencies.arn]
  role                           = local.role_arn
  reserved_concurrent_executions = var.reserved_concurrency
  tags                           = var.tags

  environment {
    variables = {
      CLUSTER_NAME              = var.cluster_name
      CLUSTER_ENDPOINT          = var.cluster_endpoint
      CLUSTER_CA                = var.cluster_ca
      HOOK_NAMES                = join(",", var.hook_names)
      REQUIRED_TAG              = var.required_tag
      UNKNOWN_SCHEMA            = var.unknown_schema
      DRY_RUN                   = var.dry_run
      ALLOW_REPLACEMENT         = var.allow_replacement
      QUEUE_ARN                 = local.queue_arn
      ROLE_ARN                  = local.role_arn
      STACK_VERSION             = local.unfilled.version
      POWERTOOLS_TRACE_DISABLED = !var.tracing
      MALLOC_ARENA_MAX          = "1"
    }
  }

  tracing_config {
    mode = var.tracing ? "Active" : "PassThrough"
  }

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.this.name
  }

  dead_letter_config {
    target_arn = aws_sqs_queue.dead_letters.arn
  }

  dynamic "vpc_config" {
    for_each = local.in_vpc ? [1] : []

    content {
      subnet_ids         = var.subnet_ids
      security_group_ids = var.security_group_ids
    }
  }

  # Lambda checks the role's rights on the dead-letter queue and the VPC when it makes the function.
  depends_on = [aws_iam_role_policy.this]
}

resource "aws_lambda_layer_version" "dependencies" {
  region                   = var.region
  layer_name               = "${local.name}-dependencies"
  s3_bucket                = var.release_bucket
  s3_key                   = trimprefix("${local.folder}/layer.zip", "/")
  compatible_runtimes      = [local.unfilled.function.Runtime]
  compatible_architectures = local.unfilled.function.Architectures

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_cloudwatch_log_group" "this" {
  region            = var.region
  name              = "/aws/lambda/${local.name}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

resource "aws_sqs_queue" "dead_letters" {
  region                    = var.region
  name                      = "${local.name}-dead-letters"
  message_retention_seconds = 1209600
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
}
